"""Checks that no video of the footage matches another, by adding and then scanning all of them.

Exits with 1 if one does. A video that matches itself is expected, and counted.
"""

import sys
from pathlib import Path

from tests.benchmarks import exam
from tests.benchmarks.common import create_argument_parser, parse_json_lines, print_table
from tests.benchmarks.system import start_system


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--profile", default="default")
    args = parser.parse_args()
    if args.prepare:
        return
    files = [work.path for work in exam.probe_works(args.footage.video)]
    with start_system() as system:
        system("add", *files, "--profile", args.profile, check=False)
        originals = {r["id"]: Path(r["path"]) for r in parse_json_lines(system("list", "--json"))}
        airings = system.scan_files(*files, "--profile", args.profile)
    self_matches = [a for a in airings if originals[a["reference"]].samefile(a["source"])]
    cross_matches = [airing for airing in airings if airing not in self_matches]
    self_matched_count = len({airing["source"] for airing in self_matches})
    print(
        f"{len(files)} videos, {len(originals)} added, {self_matched_count} found "
        f"themselves (in {len(self_matches)} airings), {len(cross_matches)} matches of another.\n"
    )
    if cross_matches:
        keys = ("source_start", "source_end", "reference", "reference_start", "score", "media")
        print_table(
            [
                {"source": Path(a["source"]).name} | {key: a[key] for key in keys}
                for a in cross_matches
            ]
        )
        sys.exit(1)


if __name__ == "__main__":
    main()
