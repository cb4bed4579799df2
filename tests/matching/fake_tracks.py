"""Scripted tracks, for tests of the matcher and the lifecycle that need no media."""

import numpy as np

from vcdstream.matching.candidates import Inspection
from vcdstream.matching.tracks import TimeAlignment, Track
from vcdstream.model.records import Span
from vcdstream.model.references import Reference


def make_reference(name="ad", seconds=30.0, **fields):
    return Reference(name, f"{name}-v1", "", "", seconds, ("video", "audio"), (), **fields)


class FakeTrack(Track):
    """A confirmed, finished, full-frame track, unless `attributes` say otherwise."""

    def __init__(self, reference, start, end, reference_start=0.0, medium="video", **attributes):
        self.reference, self.medium, self.span = reference, medium, Span(start, end)
        self.alignment = TimeAlignment(start, reference_start)
        self.homography = np.eye(3) if medium == "video" else None
        self.score, self.matched_seconds = 0.9, end - start
        self.is_confirmed, self.is_active = True, False
        self.covers_everything = False
        vars(self).update(attributes)

    def advance_to(self, now, final):
        self.is_active = self.is_active and not final

    def covers_hypothesis(self, hypothesis):
        return self.covers_everything


class RankComparator:
    """Prefers the reference id with the higher rank. The default rank is 0."""

    def __init__(self, **ranks):
        self.ranks, self.inspection = ranks, Inspection()

    def compare_candidates(self, a, b):
        return self.ranks.get(a.reference.id, 0) - self.ranks.get(b.reference.id, 0)

    def advance_comparisons(self, candidates, now, final):
        self.compared_ids = [candidate.reference.id for candidate in candidates]

    def inspect_candidate(self, candidate, source_has_video):
        return self.inspection
