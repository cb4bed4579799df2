"""Measures the cost of adding a two-hour reference, and the position error of its excerpts.

The video is synthetic and small, at 12 frames per second, so that it builds in minutes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import vcdstream
from tests.benchmarks.common import measure_time, print_diagnostic, print_table
from vcdstream.media.synthetic import concatenate_clips, generate_clip, write_clip

FRAME_SIZE = (256, 144)
EXCERPT_SECONDS = 6.0
MAX_ERROR_SECONDS = 0.15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=120)
    original = generate_clip(1, 60 * parser.parse_args().minutes, FRAME_SIZE)
    library, rows = vcdstream.Library(), []
    with tempfile.TemporaryDirectory() as directory:
        print_diagnostic("generating the reference")
        path = write_clip(
            original, Path(directory, "film.mp4"), fps=12, keyframe_interval_seconds=2
        )
        with measure_time() as add_time:
            size = library.add(path).reference.size
        for start in np.linspace(0, original.seconds - EXCERPT_SECONDS, 5).round():
            for media in ("picture", "sound"):
                copy = original.cut_interval(start, start + EXCERPT_SECONDS)
                filler = generate_clip(2, 2, FRAME_SIZE)
                suffix = ".mp4" if media == "picture" else ".wav"
                feed = write_clip(
                    concatenate_clips(filler, copy, filler),
                    Path(directory, f"feed{suffix}"),
                    audio=None,
                )
                with measure_time() as scan_time:
                    airings = list(vcdstream.scan(feed, library))
                errors = [
                    abs(airing.reference_start - airing.source_start + 2 - start)
                    for airing in airings
                ]
                row = {"excerpt at (s)": int(start), "by": media, "airings": len(airings)}
                rows.append(
                    row | {"error (s)": max(errors, default=None), "CPU (s)": scan_time.cpu}
                )
    print_table(
        [{"minutes": original.seconds / 60, "CPU to add (s)": add_time.cpu, "MB": size / 1e6}]
    )
    print_table(rows)
    if any(row["airings"] != 1 or row["error (s)"] > MAX_ERROR_SECONDS for row in rows):
        raise SystemExit("an excerpt was missed, repeated or located at the wrong position")


if __name__ == "__main__":
    main()
