"""Generates a release's data directory: its private Redis, evidence and look-back record.

    python -m tests.upgrades.data_directories NAME [PYTHONPATH]

writes `released/NAME.tar.xz`. It uses only the command line, so PYTHONPATH can select the checkout
of any release.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.upgrades.releases import ADVERT, RELEASED_DIRECTORY
from vcdstream.media.synthetic import concatenate_clips, generate_clip, write_clip

TRANSIENT_SUFFIXES = ("/cache", ".lock", ".log")
LATE_ADVERT = generate_clip(73, 6)
"""Airs in the recording, but is not in the library."""
RECORDING = concatenate_clips(generate_clip(74, 2), ADVERT, LATE_ADVERT, generate_clip(75, 2))


def populate_data_directory(directory, python_path):
    command = [sys.executable, "-P", "-m", "vcdstream_daemon", "--data-dir", "data"]
    environment = os.environ | {"PYTHONPATH": python_path, "VCDSTREAM_DISK_FLOOR_GB": "0"}
    options = {"cwd": directory, "env": environment}
    (directory / "five").mkdir()
    write_clip(RECORDING, directory / "five/2026-03-01T18-00-00Z.ts")
    write_clip(ADVERT, directory / "ad.mp4")
    subprocess.run([*command, "add", "ad.mp4"], check=True, **options)
    arguments = ["run", "--json", "--listen", "127.0.0.1:0", "--recorder", "five=five"]
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, **options) as daemon:
        next(line for line in daemon.stdout if json.loads(line)["event"] == "file")
        daemon.terminate()
    alerts = subprocess.check_output([*command, "alerts", "--json"], **options)
    (directory / "data/alerts.jsonl").write_bytes(alerts)


def main(name, python_path=""):
    with tempfile.TemporaryDirectory() as directory:
        populate_data_directory(Path(directory), python_path)
        with tarfile.open(RELEASED_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(
                Path(directory, "data"),
                "data",
                filter=lambda member: None if member.name.endswith(TRANSIENT_SUFFIXES) else member,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
