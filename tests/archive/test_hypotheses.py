import pytest

from tests.matching.fake_tracks import make_reference
from vcdstream.archive.hypotheses import HypothesisBuilder, Proposal
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore

AD = make_reference()


@pytest.mark.parametrize(
    ("medium", "version", "positions", "expected_times"),
    [
        pytest.param("video", AD.version, [(10, 0)], [10], id="one frame suffices"),
        pytest.param("video", AD.version, [(10, 0), (11, 1)], [11], id="one alignment"),
        pytest.param("video", AD.version, [(10, 0), (11, 9)], [10, 11], id="two alignments"),
        pytest.param("video", "removed", [(10, 0)], [], id="removed reference"),
        pytest.param("audio", AD.version, [(10, 0)], [], id="too few audio votes"),
        pytest.param("audio", AD.version, [(10, 0), (10.5, 0.5)], [10.5], id="enough audio votes"),
    ],
)
def test_build_hypotheses(medium, version, positions, expected_times):
    store = InMemoryReferenceStore()
    store.put_reference(AD, {}, None)
    proposals = [
        Proposal(medium, version, Span(time, time), reference_time, 0.28)
        for time, reference_time in positions
    ]
    results = HypothesisBuilder(store).build_hypotheses(proposals)
    assert [hypothesis.span.start for _, hypothesis, _ in results] == expected_times
