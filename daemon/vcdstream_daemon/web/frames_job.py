"""The subprocess job that renders a contact sheet."""

from base64 import b64encode

from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream_daemon.archive.contact_sheet import render_contact_sheet
from vcdstream_daemon.settings import Settings


def encode_contact_sheet(settings: Settings, store: Store, source: str, span: Span) -> str | None:
    """Return the JPEG in Base64, because the result of a job is JSON."""
    jpeg = render_contact_sheet(settings, source, span)
    return b64encode(jpeg).decode() if jpeg else None
