"""The benchmarks are too slow for the test suite, so it checks only that each one imports."""

import importlib
from pathlib import Path

import pytest

MODULE_NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if not path.stem.startswith("test_")
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_imports(module_name):
    importlib.import_module(f"tests.benchmarks.{module_name}")
