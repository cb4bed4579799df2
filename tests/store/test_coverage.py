import random

import pytest

from vcdstream.model.records import Span
from vcdstream.store.coverage import NOT_RUNNING


@pytest.mark.parametrize("seed", range(5))
def test_every_second_is_either_searched_or_in_one_gap(store, seed):
    rng, searched = random.Random(seed), set()
    for _ in range(25):
        batch = [
            Span(start := rng.randrange(1, 600), start + rng.randrange(1, 15)) for _ in range(2)
        ]
        store.log.write_results("one", searched=batch, run="r")
        store.coverage.record_gap_cause("one", rng.randrange(600), rng.choice("xy"))
        searched |= {second for span in batch for second in range(*span)}
        bounds = Span(*sorted(rng.sample(range(650), 2)))
        searched_spans = store.coverage.get_searched_spans("one", bounds)
        gaps = [gap.span for gap in store.coverage.get_gaps("one", bounds)]
        for spans, set_operation in ((searched_spans, set.intersection), (gaps, set.difference)):
            actual_seconds = [
                second for start, end in spans for second in range(int(start), int(end))
            ]
            assert actual_seconds == sorted(set_operation(set(range(*bounds)), searched))


def test_gaps_are_split_by_recorded_cause(store):
    store.log.write_results(
        "one", searched=[Span(0, 100), Span(500, 600), Span(2000, 2100)], run="r"
    )
    for at, cause in ((108, "stalled"), (200, "refused"), (300, "refused"), (1990, "refused")):
        store.coverage.record_gap_cause("one", at, cause)
    assert store.coverage.get_gaps("one", Span(50, 2050)) == [
        (Span(100, 200), "stalled"),
        (Span(200, 500), "refused"),
        (Span(600, 1990), NOT_RUNNING),
        (Span(1990, 2000), "refused"),
    ]
    assert store.coverage.get_gaps("one", Span(400, 450)) == [(Span(400, 450), "refused")]
