"""Decides which record to send to one receiver next, and when. It does no I/O and reads no clock.

The records of one airing share a subject, and are sent in order. A failure delays only its own
subject, so a record that a receiver rejects blocks no other airing. When the receiver itself
is unavailable, all subjects are delayed too, so that a backlog does not overload it.
"""

import heapq
from itertools import count
from typing import NamedTuple

RECEIVER_SUBJECT = ""
"""The subject that stands for the receiver as a whole."""

MAX_SUBJECT_BACKOFF_SECONDS = 300.0
MAX_RECEIVER_BACKOFF_SECONDS = 30.0
_MAX_BACKOFF_EXPONENT = 16
"""Prevents a float overflow after many failures."""


class PendingDelivery(NamedTuple):
    entry_id: str
    """The record's id in the Redis stream."""
    subject: str


class DeliveryBackoff(NamedTuple):
    """Stored as a JSON array, in this order."""

    failure_count: int = 0
    retry_at: float = 0.0

    def after_failure(
        self, now: float, max_seconds: float, min_seconds: float = 0.0
    ) -> "DeliveryBackoff":
        seconds = min(2.0 ** min(self.failure_count, _MAX_BACKOFF_EXPONENT), max_seconds)
        return DeliveryBackoff(self.failure_count + 1, now + max(seconds, min_seconds))


class DeliverySchedule:
    def __init__(self, backoffs: dict[str, DeliveryBackoff]) -> None:
        self._backoffs = backoffs
        self._queue_by_subject: dict[str, list[tuple[int, PendingDelivery]]] = {}
        self._head_heap: list[tuple[float, int, PendingDelivery]] = []
        """The first delivery of each subject, by retry time and then by sequence number."""
        self._sequence_numbers = count()

    def add_delivery(self, delivery: PendingDelivery) -> None:
        queue = self._queue_by_subject.setdefault(delivery.subject, [])
        queue.append((next(self._sequence_numbers), delivery))
        if len(queue) == 1:
            self._push_head(delivery.subject)

    def get_due_delivery(self, now: float) -> PendingDelivery | None:
        """Return the delivery to attempt now. Call `mark_delivered` or `mark_failed` next."""
        if self._head_heap and now >= max(
            self._head_heap[0][0], self._get_backoff(RECEIVER_SUBJECT).retry_at
        ):
            return self._head_heap[0][2]
        return None

    def mark_delivered(self) -> None:
        subject = heapq.heappop(self._head_heap)[2].subject
        self._backoffs.pop(subject, None)
        self._backoffs.pop(RECEIVER_SUBJECT, None)
        del self._queue_by_subject[subject][0]
        if self._queue_by_subject[subject]:
            self._push_head(subject)
        else:
            del self._queue_by_subject[subject]

    def mark_failed(
        self, now: float, is_unavailable: bool, retry_after_seconds: float = 0.0
    ) -> dict[str, DeliveryBackoff]:
        """Return the changed backoffs, which the caller stores for the next process."""
        subject = heapq.heappop(self._head_heap)[2].subject
        changed_backoffs = {
            subject: self._get_backoff(subject).after_failure(
                now, MAX_SUBJECT_BACKOFF_SECONDS, retry_after_seconds
            )
        }
        if is_unavailable:
            changed_backoffs[RECEIVER_SUBJECT] = self._get_backoff(RECEIVER_SUBJECT).after_failure(
                now, MAX_RECEIVER_BACKOFF_SECONDS, retry_after_seconds
            )
        self._backoffs |= changed_backoffs
        self._push_head(subject)
        return changed_backoffs

    def _get_backoff(self, subject: str) -> DeliveryBackoff:
        return self._backoffs.get(subject, DeliveryBackoff())

    def _push_head(self, subject: str) -> None:
        heapq.heappush(
            self._head_heap,
            (self._get_backoff(subject).retry_at, *self._queue_by_subject[subject][0]),
        )
