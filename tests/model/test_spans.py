import random

import pytest

from vcdstream.model.records import Span
from vcdstream.model.spans import clip_spans, find_uncovered, merge_spans, sum_seconds


def list_seconds(spans):
    return [second for span in spans for second in range(*span)]


@pytest.mark.parametrize("seed", range(3))
def test_span_operations_match_set_operations(seed):
    rng = random.Random(seed)
    for _ in range(200):
        bounds, *spans = (Span(*sorted(rng.sample(range(60), 2))) for _ in range(rng.randint(1, 6)))
        covered, within_bounds = set(list_seconds(spans)), set(range(*bounds))
        merged = merge_spans(spans)
        assert list_seconds(merged) == sorted(covered)
        assert sum_seconds(merged) == len(covered)
        assert list_seconds(clip_spans(merged, bounds)) == sorted(covered & within_bounds)
        assert list_seconds(find_uncovered(spans, bounds)) == sorted(within_bounds - covered)


def test_merge_spans_joins_across_small_gaps():
    assert merge_spans([Span(5, 6), Span(0, 1), Span(2, 3)], 1) == [Span(0, 3), Span(5, 6)]
