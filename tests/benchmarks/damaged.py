"""Writes corrupted copies of real files to a watched folder. Each must get a verdict.

    python -m tests.benchmarks.damaged [--footage DIR] [--files 1000] [--seed 1]

The daemon's own limits on memory and time apply. A file that crashes or hangs its reader is listed.
"""

import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.app.harness import DaemonProcess, open_private_store, wait_until
from tests.benchmarks.common import create_argument_parser, list_files
from tests.footage import make_clip_file
from vcdstream.library import Library

MAX_FILE_BYTES = 1 << 20
"""A larger original is truncated to this size."""


def corrupt_bytes(data, rng):
    data = bytearray(data)
    offset, length = rng.randrange(len(data)), rng.randint(1, 1 + len(data) // 4)
    match rng.choice(["flips", "header", "huge", "cut", "zeros", "noise", "hole", "repeat"]):
        case "flips":
            for _ in range(rng.randint(1, 300)):
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        case "header":
            for _ in range(rng.randint(1, 12)):
                data[rng.randrange(min(len(data), 2000))] = rng.randrange(256)
        case "huge":  # Size and count fields are near the start or the end of a file.
            offset = rng.randrange(-min(len(data), 3000), min(len(data), 3000))
            data[offset : offset + 4] = rng.choice([b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff"])
        case "cut":
            del data[offset:]
        case "zeros":
            data[offset : offset + length] = bytes(length)
        case "noise":
            data[offset : offset + length] = rng.randbytes(length)
        case "hole":
            del data[offset : offset + length]
        case "repeat":
            data[offset:offset] = data[:length]
    return data


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.prepare:
        return
    formats = options.footage.video.parent / "formats"
    originals = [
        path
        for path in list_files(formats) or list_files(options.footage.video)
        if path.stat().st_size
    ]
    rng, directory = random.Random(options.seed), Path(tempfile.mkdtemp(prefix="damaged-"))
    (directory / "in").mkdir()
    for index in range(options.files):
        original = rng.choice(originals)
        with original.open("rb") as file:
            damaged = corrupt_bytes(file.read(MAX_FILE_BYTES), rng)
        (directory / "in" / f"{index}-{original.name}").write_bytes(damaged)

    start_time = time.monotonic()
    with open_private_store(directory / "data") as store:
        Library(store.shelf).add(make_clip_file(1, 6), "advert")
        with DaemonProcess(
            directory / "data", "--watch", directory / "in", file_workers=2
        ) as daemon:
            while (
                verdict_count := sum(store.verdicts.count_by_outcome().values())
            ) < options.files:
                wait_until(
                    lambda verdict_count=verdict_count: (
                        sum(store.verdicts.count_by_outcome().values()) > verdict_count
                    ),
                    timeout_seconds=900,
                )
            restarts = daemon.get_metric("process_restarts_total")
            daemon.wait_until_ready().stop_and_verify()
        verdicts = list(store.verdicts.iter_verdicts())
    outcomes = Counter(verdict.outcome for verdict in verdicts)
    print(
        f"{dict(outcomes)} in {time.monotonic() - start_time:.0f} s; {restarts:.0f} processes died"
    )
    failures = [
        verdict
        for verdict in verdicts
        if verdict.reason.startswith(("reading it", "searching it")) or verdict.airings
    ]
    if failures:
        raise SystemExit(
            "\n".join(
                f"{verdict.path}: {verdict.reason or 'a false alarm'}" for verdict in failures
            )
        )
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
