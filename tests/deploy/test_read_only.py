import os
import subprocess
import sys

PROGRAM = """
from vcdstream.util.arrays import compile_kernel

print(compile_kernel(lambda: 6 * 7)())
"""


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    """As in a read-only install, for a user with no home. A file at the path blocks root too."""
    (tmp_path / "program.py").write_text(PROGRAM)
    (blocked := tmp_path / "__pycache__").touch()
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    command = [sys.executable, tmp_path / "program.py"]
    assert subprocess.check_output(command, env=os.environ | environment, text=True) == "42\n"
