"""Concepts in the daemon: training as RQ jobs, and the tagging of live sources."""

from typing import TYPE_CHECKING

from vcdstream_daemon.settings.concepts import is_selected

if TYPE_CHECKING:
    from vcdstream.store import Store
    from vcdstream_daemon.concepts.live import ConceptObserver
    from vcdstream_daemon.settings import Settings


def create_concept_observer(
    source: str, settings: "Settings", store: "Store"
) -> "ConceptObserver | None":
    """Return None for a source that is not tagged, without importing the detector."""
    if not is_selected(source, settings.tag_sources):
        return None
    from vcdstream_daemon.concepts.live import ConceptObserver

    return ConceptObserver(source, settings, store)
