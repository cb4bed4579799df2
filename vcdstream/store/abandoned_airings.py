"""Ends open airings for which no pipeline will report an `end`, as after a process is killed."""

from collections.abc import Callable, Collection

from vcdstream.store.log import AiringLog


class AbandonedAiringCloser:
    """Ends each abandoned airing where it was last seen, and marks it as interrupted.

    A process that owns a source knows which of its airings are active, and closes the others at
    once. A process that only observes that a source has no owner must observe that twice in a
    row, because its observation is not atomic with the read of the log.
    """

    def __init__(self, log: AiringLog) -> None:
        self._log = log
        self._orphaned_sources: set[str] = set()

    def close_for_source(self, source: str, active_airing_ids: Collection[str] = ()) -> None:
        """Close the airings of `source`, which the caller owns, except `active_airing_ids`."""
        self._log.close_open_airings(source, active_airing_ids)

    def close_for_released_sources(self, is_released: Callable[[str], bool]) -> None:
        """Close all airings of the sources that the caller owns and no longer searches."""
        for source in filter(is_released, self._log.list_open_sources()):
            self.close_for_source(source)

    def close_for_orphaned_sources(self, is_orphaned: Callable[[str], bool]) -> None:
        """Close all airings of the sources that are orphaned in this call and the previous one."""
        previous_sources, self._orphaned_sources = self._orphaned_sources, set()
        # A `RedisError` here leaves the set empty: an outage also lets valid leases expire.
        self._orphaned_sources = set(filter(is_orphaned, self._log.list_open_sources()))
        for source in previous_sources & self._orphaned_sources:
            self.close_for_source(source)
