"""Turns the statuses of live sources and recorders into `source` events."""

from vcdstream.store import Store
from vcdstream.store.outages import OutageStore
from vcdstream.util.redaction import redact_urls

MIN_STATE_SECONDS = 10.0
"""A source must stay down, or up again, for this long. A reconnection is then no outage."""
_RECORDER_TOPIC_PREFIX = "recorder "


class OutageDetector:
    def __init__(self, store: Store) -> None:
        self._live = store.live
        self._outages = OutageStore(store.redis, store.events)
        self._changed_at: dict[str, float] = {}
        """For each source whose state differs from the stored one: since when."""

    def check_sources(self, now: float) -> None:
        """A source without a status, as during a restart, keeps its stored state."""
        down_sources = self._outages.list_down_sources()
        states = {
            topic.removeprefix(_RECORDER_TOPIC_PREFIX): (
                bool(announcement.get("needs_attention")),
                announcement["text"],
            )
            for topic, announcement in self._live.get_announcements().items()
            if topic.startswith(_RECORDER_TOPIC_PREFIX)
        }
        for status in self._live.list_statuses():
            was_down = (status.name in down_sources) != (status.name in self._changed_at)
            is_down = was_down if status.state == "connecting" else status.state == "down"
            if status.state != "connecting" or is_down:
                states[status.name] = is_down, status.detail
        self._changed_at = {
            source: self._changed_at.get(source, now)
            for source, (is_down, _) in states.items()
            if is_down != (source in down_sources)
        }
        for source, since in list(self._changed_at.items()):
            if now - since >= MIN_STATE_SECONDS:
                is_down, cause = states[source]
                self._outages.set_source_state(source, is_down, since, redact_urls(cause))
                del self._changed_at[source]
