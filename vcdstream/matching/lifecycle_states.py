"""The states of an airing candidate, and the events that each transition emits.

PENDING -> OPEN        `start`
PENDING -> ENDED       `start` and `end`: the copy was already finished
PENDING -> DISCARDED   the copy finished without being reportable
OPEN    -> OPEN        `update`, if the record changed enough
OPEN    -> ENDED       `end`
OPEN    -> PENDING     another candidate won, and takes over or ends the airing
"""

from enum import Enum, auto
from typing import NamedTuple

from vcdstream.matching import thresholds
from vcdstream.model.records import Airing, Event


class AiringState(Enum):
    PENDING = auto()
    """Confirmed, but without an open airing: it is new, beaten, excluded or a duplicate."""
    OPEN = auto()
    """Its airing's `start` has been emitted."""
    ENDED = auto()
    """Its airing's `end` has been emitted. It is retained to suppress duplicates."""
    DISCARDED = auto()
    """Finished without an airing of its own."""


class AiringTransition(NamedTuple):
    state: AiringState
    events: tuple[Event, ...] = ()
    """An `update` is emitted only if `is_update_due`."""


def get_transition(
    state: AiringState, *, is_finished: bool, is_reportable: bool
) -> AiringTransition:
    """Return the transition of a group's winner.

    `is_finished`: no member of the group can continue or still be displaced.
    `is_reportable`: the winner is neither excluded nor a duplicate of an ended airing.
    """
    match state, is_finished:
        case AiringState.PENDING, False if is_reportable:
            return AiringTransition(AiringState.OPEN, ("start",))
        case AiringState.PENDING, True if is_reportable:
            return AiringTransition(AiringState.ENDED, ("start", "end"))
        case AiringState.PENDING, True:
            return AiringTransition(AiringState.DISCARDED)
        case AiringState.OPEN, False:
            return AiringTransition(AiringState.OPEN, ("update",))
        case AiringState.OPEN, True:
            return AiringTransition(AiringState.ENDED, ("end",))
    return AiringTransition(state)


def is_update_due(update: Airing, last_event: Airing) -> bool:
    """Return whether `update` differs enough from `last_event` to be emitted."""
    return (
        update.source_end > last_event.source_end + thresholds.UPDATE_INTERVAL_SECONDS
        or update.reference != last_event.reference
        or update.media != last_event.media
    )
