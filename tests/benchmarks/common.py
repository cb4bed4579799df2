"""Shared benchmark code: arguments, the cache, timers and Markdown tables."""

import argparse
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from vcdstream_daemon.runtime.native_threads import limit_native_threads

limit_native_threads()

VCDSTREAM_COMMAND = [sys.executable, "-m", "vcdstream_daemon"]


def create_argument_parser(description):
    """Return a parser with the options that every benchmark takes."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    footage = os.environ.get("VCDSTREAM_FOOTAGE")
    parser.add_argument(
        "--footage",
        type=Footage,
        default=footage,
        required=not footage,
        help="a directory of unrelated videos, or one with video/ and audio/ (VCDSTREAM_FOOTAGE)",
    )
    parser.add_argument("--prepare", action="store_true", help="fill the cache and time nothing")
    return parser


def get_core_count():
    """Return the number of cores in this process's affinity mask, which `taskset` sets."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def list_files(directory):
    return sorted(
        path for path in directory.glob("*") if path.is_file() and not path.name.startswith(".")
    )


class Footage:
    """The user's media, and the cache directory for the files derived from it."""

    def __init__(self, root):
        root = Path(root).resolve()
        self.video = root / "video" if (root / "video").is_dir() else root
        self.audio = root / "audio"
        files = list_files(self.video) + list_files(self.audio)
        if not files:
            raise argparse.ArgumentTypeError(f"{root} contains no files")
        listing = repr([(path.name, path.stat().st_size) for path in files])
        key = hashlib.sha256(listing.encode()).hexdigest()[:8]
        self.cache = platformdirs.user_cache_path("vcdstream-benchmarks") / key

    def get_or_build(self, name, build):
        """Return the path of the cache entry `name`. If it is missing, `build(path)` creates it."""
        path = self.cache / name
        if not path.exists():
            print_diagnostic(f"building {path}")
            staging_directory = self.cache / f"partial-{os.getpid()}-{path.name}"
            staging_directory.mkdir(parents=True)
            try:
                build(staging_directory / path.name)
                path.parent.mkdir(exist_ok=True)
                (staging_directory / path.name).rename(path)
            finally:
                shutil.rmtree(staging_directory)
        return path


@dataclass
class ElapsedTime:
    wall: float = 0.0
    cpu: float = 0.0


@contextmanager
def measure_time():
    """Measure wall time, and the CPU time of this process and its reaped children."""

    def get_cpu_seconds():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    elapsed, wall_before, cpu_before = ElapsedTime(), time.perf_counter(), get_cpu_seconds()
    yield elapsed
    elapsed.wall, elapsed.cpu = time.perf_counter() - wall_before, get_cpu_seconds() - cpu_before


def run_ffmpeg(*args):
    command = ["ffmpeg", "-v", "fatal", "-nostdin", "-y", *map(str, args)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def run_vcdstream(*args, check=True):
    """Run a command and return its stdout."""
    process = subprocess.run([*VCDSTREAM_COMMAND, *map(str, args)], capture_output=True, text=True)
    if process.returncode and check:
        raise SystemExit(f"vcdstream {args[0]} failed:\n{process.stderr[-2000:]}")
    return process.stdout


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def print_diagnostic(text):
    print(text, file=sys.stderr, flush=True)


def print_table(rows):
    """Print dictionaries as a Markdown table."""

    def format_cell(value):
        if isinstance(value, float):
            return f"{value:.0f}" if value >= 100 else f"{value:.{3 if value <= 1 else 1}f}"
        return "" if value is None else str(value)

    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [
        headings,
        ["---"] * len(headings),
        *([format_cell(row.get(heading)) for heading in headings] for row in rows),
    ]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)
