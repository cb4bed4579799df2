"""Sends one record to one webhook receiver, with one HTTP request."""

import asyncio
import logging
import os
import ssl
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import NamedTuple

import httpx

from vcdstream.util.redaction import redact_urls
from vcdstream_daemon.delivery.signature import build_signed_headers

REQUEST_TIMEOUT_SECONDS = 10.0
MAX_RETRY_AFTER_SECONDS = 3600
# These may be caused by the record. Any other error status means that the receiver is unavailable.
_RECORD_ERROR_STATUSES = {400, 409, 413, 422, 500}

logging.getLogger("httpx").setLevel(logging.WARNING)  # At INFO it logs URLs, which hold secrets.


class DeliveryFailure(NamedTuple):
    reason: str
    is_unavailable: bool
    retry_after_seconds: float = 0.0
    is_gone: bool = False
    """Whether the receiver asked for no more requests."""


class WebhookSender:
    """Uses asyncio, because httpx's timeouts limit each read and not the whole request."""

    def __init__(self, url: str, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> None:
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._runner = asyncio.Runner()
        headers = {
            "content-type": "application/json",
            "user-agent": f"vcdstream/{version('vcdstream')}",
        }
        # The system's certificate authorities, as for streams. httpx defaults to certifi's.
        self._client = httpx.AsyncClient(
            headers=headers, timeout=None, verify=ssl.create_default_context()
        )

    def send_record(
        self, message_id: str, body: bytes, signing_keys: list[bytes]
    ) -> DeliveryFailure | None:
        headers = build_signed_headers(signing_keys, message_id, time.time(), body)
        try:
            response = self._runner.run(self._post_record(body, headers))
        except TimeoutError:
            return DeliveryFailure(f"no answer in {self._timeout_seconds:g} s", is_unavailable=True)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            return DeliveryFailure(redact_urls(_describe_error(error)), is_unavailable=True)
        if response.is_success:
            return None
        return DeliveryFailure(
            f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}",
            is_unavailable=response.status_code not in _RECORD_ERROR_STATUSES,
            retry_after_seconds=min(_parse_retry_after(response.headers), MAX_RETRY_AFTER_SECONDS),
            is_gone=response.status_code == httpx.codes.GONE,
        )

    def close(self) -> None:
        self._runner.run(self._client.aclose())
        self._runner.close()

    async def _post_record(self, body: bytes, headers: dict[str, str]) -> httpx.Response:
        async with (
            asyncio.timeout(self._timeout_seconds),
            self._client.stream("POST", self._url, content=body, headers=headers) as response,
        ):
            return response  # Its body is never read.


def _parse_retry_after(headers: httpx.Headers) -> float:
    """Return Retry-After in seconds, or 0. A date is compared with the receiver's own clock."""
    value = headers.get("retry-after", "")
    if value.isdecimal():
        return float(value)
    if (retry_at := _parse_http_date(value)) is None:
        return 0
    return max(retry_at - (_parse_http_date(headers.get("date", "")) or time.time()), 0)


def _parse_http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return None


def _describe_error(error: BaseException) -> str:
    """Return the operating system's message if there is one, because httpx's is often empty."""
    message = str(error) or type(error).__name__
    while cause := error.__cause__ or error.__context__:
        error = cause
        if isinstance(error, ConnectionError) and error.errno:
            return os.strerror(error.errno)
    return message
