"""Tests the voting added to vPDQ, on which the validity of the comparison depends."""

from random import Random

import pytest

from tests.benchmarks import peers
from vcdstream.evaluation import EvaluationSegment
from vcdstream.model.records import Span


@pytest.mark.parametrize("speed", [1.0, 1.25])
def test_voting_detects_noisy_copy_and_ignores_isolated_match(speed):
    rng = Random(1)
    reference = [rng.getrandbits(256) for _ in range(90)]
    feed = [rng.getrandbits(256) for _ in range(90)]
    for n in range(30):
        feed[30 + n] = reference[round(15 + n * speed)] ^ sum(
            1 << b for b in rng.sample(range(256), 55)
        )
    feed[80] = reference[3]

    def make_features(words):
        return [(n / peers.HASHES_PER_SECOND, 100, f"{word:064x}") for n, word in enumerate(words)]

    exam_hashes = {
        "references": {"spot": make_features(reference)},
        "feeds": {"a": make_features(feed)},
    }
    truth = [EvaluationSegment("a", Span(0, 30)), EvaluationSegment("a", Span(10, 20), "spot")]
    [detection], _ = peers.find_best_detections(exam_hashes, truth)
    assert detection.span == pytest.approx((10, 20), abs=0.2)
    assert detection.reference_span == pytest.approx((5, 5 + 10 * speed), abs=0.4)
