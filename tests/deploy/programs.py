import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def require_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run_program(name, *arguments, **options):
    """Run a program, assert that it succeeds, and return its result."""
    command = [require_program(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result
