import json
import random
from dataclasses import replace

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream import MatchPolicy, PolicyOverride, VcdstreamError, Verdict
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore
from vcdstream_daemon.settings import SettingsError, load_settings

REFERENCE = make_reference()
STORE = InMemoryReferenceStore()
STORE.put_reference(REFERENCE, {}, None)
CLEAN = Verdict("a.mp4", "clean", seconds=100)


def make_file_airing(start, reference_start, seconds, **changes):
    return replace(
        make_airing(),
        id=f"at-{start}",
        started_at=None,
        ended_at=None,
        source_start=start,
        source_end=start + seconds,
        reference_start=reference_start,
        reference_end=reference_start + seconds,
        reference_version=REFERENCE.version,
        extent="partial",
        metadata={"label": "Acme"},
        **changes,
    )


AIRINGS = [make_file_airing(50, 3, 6, media=("audio",)), make_file_airing(10, 0, 6)]


def test_match_counts_repeated_reference_time_once():
    [match] = CLEAN.with_airings(AIRINGS, MatchPolicy(), STORE).matches
    assert (match.file_seconds, match.file_share) == (12, 0.12)
    assert (match.reference_seconds, match.reference_share) == (9, 0.3)
    assert (match.media, match.airing_ids) == (("video", "audio"), ("at-10", "at-50"))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (MatchPolicy(min_seconds=12), "matched"),
        (MatchPolicy(min_seconds=13), "clean"),
        (MatchPolicy(min_seconds=13, min_file_share=0.1), "matched"),
        (MatchPolicy(min_reference_share=0.5), "clean"),
        (MatchPolicy(min_seconds=13, overrides=(PolicyOverride(reference="ad"),)), "matched"),
        (MatchPolicy(min_seconds=13, overrides=(PolicyOverride(reference="other"),)), "clean"),
        (
            MatchPolicy(overrides=(PolicyOverride(metadata={"label": "Acme"}, min_seconds=13),)),
            "clean",
        ),
        (
            MatchPolicy(overrides=(PolicyOverride(metadata={"label": "B"}, min_seconds=13),)),
            "matched",
        ),
    ],
)
def test_policy_decides_the_outcome_and_the_match_stays_listed(policy, expected):
    verdict = CLEAN.with_airings(AIRINGS, policy, STORE)
    assert (verdict.outcome, verdict.airings, len(verdict.matches)) == (expected, 2, 1)


@pytest.mark.parametrize(
    ("reason", "expected"), [("not searched: sound", "matched"), ("the file is cut off", "failed")]
)
def test_incomplete_search_never_becomes_clean(reason, expected):
    verdict = replace(CLEAN, outcome="failed", reason=reason)
    verdict = verdict.with_airings(AIRINGS, MatchPolicy(), STORE)
    assert verdict.outcome == expected
    assert verdict.with_airings([], MatchPolicy(), STORE).outcome == "failed"


def test_airing_across_recordings_is_clipped_to_the_file():
    airing = replace(make_airing(), reference_version=REFERENCE.version)
    [match] = CLEAN.with_airings(
        [airing], MatchPolicy(), STORE, Span(NOON + 24, NOON + 124)
    ).matches
    assert (match.file_seconds, match.reference_share) == (6, 0.2)


def test_random_verdicts_are_bounded_and_survive_storage():
    rng = random.Random(1)
    for _ in range(50):
        airings = [
            make_file_airing(rng.uniform(0, 90), rng.uniform(0, 20), rng.uniform(1, 10))
            for _ in range(rng.randrange(20))
        ]
        verdict = CLEAN.with_airings(airings, MatchPolicy(), STORE)
        assert verdict == CLEAN.with_airings(airings[::-1], MatchPolicy(), STORE)
        assert Verdict.from_stored(json.loads(verdict.encode())) == verdict
        assert all(m.file_seconds <= 100 and m.reference_seconds <= 30 for m in verdict.matches)


@pytest.mark.parametrize(
    "override",
    [
        {"min_seconds": 1},
        {"reference": "a", "min_file_share": 50},
        {"reference": "a", "min_secs": 1},
    ],
)
def test_invalid_override_is_refused(override):
    with pytest.raises(SettingsError):
        load_settings(match_overrides=[override])
    with pytest.raises((VcdstreamError, TypeError)):
        PolicyOverride(**override)
