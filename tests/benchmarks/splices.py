"""Splices adverts of random formats into TS, HLS and DASH, and counts those found once and whole.

It exits with 1 if fewer than 99% are found or lie in a gap that was both injected and recorded.
"""

import argparse
import sys
from collections import Counter, defaultdict
from itertools import cycle

from tests.splices import (
    ADVERT_SECONDS,
    DELIVERIES,
    build_library,
    classify_adverts,
    draw_feed,
    serve_parts,
)
from tests.stream_servers import ScriptedHttpServer

ADVERTS_PER_FEED = 10
MIN_CORRECT_FRACTION = 0.99
CORRECT_OUTCOMES = ("found", "in a gap")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adverts", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--encodings", type=int, default=3, help="of each clip for each delivery")
    parser.add_argument("--deliveries", nargs="+", choices=DELIVERIES, default=DELIVERIES)
    arguments = parser.parse_args()
    library, totals = build_library(len(ADVERT_SECONDS)), defaultdict(Counter)
    feed_count = max(arguments.adverts // ADVERTS_PER_FEED, 1)
    for index, delivery in zip(range(feed_count), cycle(arguments.deliveries)):
        seed = f"{arguments.seed}.{index}"
        parts, gaps = draw_feed(
            seed, delivery, ADVERTS_PER_FEED, len(ADVERT_SECONDS), arguments.encodings
        )
        with ScriptedHttpServer() as server:
            url = serve_parts(server, parts, delivery, gaps)
            outcomes = classify_adverts(url, parts, gaps, library)
        for outcome, count in outcomes.items():
            totals[delivery][outcome if outcome in CORRECT_OUTCOMES else "wrong"] += count
            if outcome not in CORRECT_OUTCOMES:
                print(f"{delivery}, feed {seed}: {outcome}", file=sys.stderr, flush=True)
    totals["all"] = sum(totals.values(), Counter())
    print("| Delivery | Found once | In a recorded gap | Wrong or extra |\n|---|---|---|---|")
    for delivery, counts in totals.items():
        print(f"| {delivery} | {counts['found']} | {counts['in a gap']} | {counts['wrong']} |")
    return int(totals["all"]["wrong"] > (1 - MIN_CORRECT_FRACTION) * feed_count * ADVERTS_PER_FEED)


if __name__ == "__main__":
    sys.exit(main())
