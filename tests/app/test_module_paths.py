"""Module paths held in strings must resolve. The import linter and mypy cannot check them."""

import ast
import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import vcdstream_daemon
from vcdstream_daemon.app.services import SERVICES
from vcdstream_daemon.cli import COMMANDS
from vcdstream_daemon.cli.run import PRELOAD_MODULE
from vcdstream_daemon.workers.queues import JOB_FUNCTIONS

PACKAGE = vcdstream_daemon.__name__
PACKAGE_DIRECTORY = Path(vcdstream_daemon.__file__).parent
SUBPACKAGES = "|".join(module.name for module in pkgutil.iter_modules([str(PACKAGE_DIRECTORY)]))
ABSOLUTE_PATH_PATTERN = re.compile(rf"{PACKAGE}(\.\w+)+(:\w*)?")
RELATIVE_TARGET_PATTERN = re.compile(rf"({SUBPACKAGES})(\.\w+)+:\w*")
"""A target of `call_in_subprocess`. It also matches an f-string's prefix, which then fails."""


def find_module_paths():
    """Return the absolute form of every module path in the daemon's string literals."""
    paths = {f"{PACKAGE}.cli.{target}" for target, _ in COMMANDS.values()}
    for source_path in PACKAGE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(source_path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                if ABSOLUTE_PATH_PATTERN.fullmatch(node.value):
                    paths.add(node.value)
                elif RELATIVE_TARGET_PATTERN.fullmatch(node.value):
                    paths.add(f"{PACKAGE}.{node.value}")
    return paths - JOB_FUNCTIONS.keys()  # Job names are identifiers stored in Redis, not paths.


MODULE_PATHS = find_module_paths()


@pytest.mark.parametrize("path", sorted(MODULE_PATHS))
def test_module_path_resolves(path):
    if ":" in path:
        assert callable(pkgutil.resolve_name(path))
    else:
        assert find_spec(path)  # Not imported: the preload module runs a scan and freezes the GC.


def test_search_finds_each_kind_of_module_path():
    expected = {PRELOAD_MODULE, *JOB_FUNCTIONS.values(), *(service.target for service in SERVICES)}
    assert expected <= MODULE_PATHS
    assert any(path.startswith(f"{PACKAGE}.web.") for path in MODULE_PATHS)


def test_job_names_match_release_0_2_0():
    assert JOB_FUNCTIONS.keys() >= {
        "vcdstream_daemon.workers.searching.search",
        "vcdstream_daemon.concepts.jobs.step",
    }
