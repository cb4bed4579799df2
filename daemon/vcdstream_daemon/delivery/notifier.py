"""Sends one record to one e-mail or chat receiver, as a message through Apprise."""

import json
import logging
import re
import threading
from collections.abc import Callable
from datetime import tzinfo
from typing import TYPE_CHECKING
from urllib.parse import unquote

from vcdstream.util.errors import VcdstreamError
from vcdstream.util.redaction import REDACTED
from vcdstream_daemon.delivery.messages import format_message
from vcdstream_daemon.delivery.sender import DeliveryFailure
from vcdstream_daemon.settings.delivery import NotificationReceiver

if TYPE_CHECKING:
    from apprise import Apprise

_LOCK_RENEWAL_INTERVAL_SECONDS = 2.0
_MIN_SECRET_LENGTH = 4


def create_apprise(receiver: NotificationReceiver) -> "Apprise":
    """Raise `VcdstreamError`, without the URL, if Apprise rejects it."""
    from apprise import Apprise, AppriseAsset

    # Their log messages quote URLs and tokens.
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).propagate = False
        logging.getLogger(name).handlers = [logging.NullHandler()]
    asset = AppriseAsset(app_id="vcdstream", app_desc="vcdstream", image_url_mask="")
    apprise = Apprise(asset=asset)
    if not apprise.add([receiver.url]):
        raise VcdstreamError(
            f"notification {receiver.name}: Apprise does not accept its URL: "
            "check the scheme and the parts that its service requires"
        )
    return apprise


class NotificationSender:
    def __init__(
        self, receiver: NotificationReceiver, zone: tzinfo | None, renew_lock: Callable[[], object]
    ) -> None:
        """`renew_lock` is called during an attempt, since SMTP can outlast the lock's timeout."""
        self._url, self._zone, self._renew_lock = receiver.url, zone, renew_lock
        self._apprise = create_apprise(receiver)

    def send_record(
        self, message_id: str, body: bytes, signing_keys: list[bytes]
    ) -> DeliveryFailure | None:
        message = format_message(json.loads(body), self._zone)
        failures = ["Apprise raised an exception"]

        def send_message() -> None:
            result = self._apprise.notify(message.body, message.title, message.severity, "text")
            reason = next((entry.message for entry in result.logs()), "Apprise could not send it")
            failures[:] = [] if result else [reason]

        thread = threading.Thread(target=send_message, daemon=True)
        thread.start()
        while thread.is_alive():
            self._renew_lock()
            thread.join(_LOCK_RENEWAL_INTERVAL_SECONDS)
        if not failures:
            return None
        return DeliveryFailure(_redact_url_parts(failures[0], self._url), is_unavailable=True)

    def close(self) -> None:
        """Apprise keeps no connection."""


def _redact_url_parts(text: str, url: str) -> str:
    """Remove each part of `url` from `text`. Any of them, even the host, can be a token."""
    parts = re.split(r"[/:@?&=,#]", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        if len(part) >= _MIN_SECRET_LENGTH:
            text = re.sub(re.escape(part), REDACTED, text, flags=re.IGNORECASE)
    return text
