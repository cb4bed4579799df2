"""HTTP for streams, playlists and segments, with TLS verification and size and time limits."""

import logging
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, NamedTuple, Self

import httpx

from vcdstream.media.container import format_system_error
from vcdstream.util.errors import MediaError

DEFAULT_TIMEOUT_SECONDS = 10.0
_MAX_DOWNLOAD_SECONDS = 60.0
"""The limit for a whole download, which applies even if data keeps arriving."""
_MAX_REDIRECTS = 10
_CREDENTIAL_HEADERS = {"authorization", "cookie"}
"""The headers that are sent only to the server in the configured URL."""
_ICY_STATUS_PREFIX = b"ICY "

logging.getLogger("httpx").setLevel(logging.WARNING)  # At INFO it logs each URL, unredacted.


class HttpResponse(NamedTuple):
    url: str
    """The URL after redirects, which is the base for relative URLs."""
    content: bytes


class StreamHttpClient:
    """The HTTP client of one source. It sends credentials only to the server of `source_url`."""

    def __init__(
        self,
        source_url: str,
        headers: dict[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._source_url, self._headers = source_url, headers or {}
        self._client = httpx.Client(
            verify=_get_ssl_context(), timeout=timeout, headers={"User-Agent": "vcdstream"}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def open_response(
        self, url: str, range_header: str | None = None, method: str = "GET"
    ) -> httpx.Response:
        """Request `url` and follow its redirects. The caller must close the unread response."""
        with translate_http_errors():
            target = httpx.URL(url)
            for _ in range(_MAX_REDIRECTS + 1):
                response = self._send_request(method, target, range_header)
                if response.is_success:
                    return response
                response.close()
                if not response.next_request:
                    status = f"{response.status_code} {response.reason_phrase}".strip()
                    raise MediaError(f"the server answered {status}")
                target = response.next_request.url
        raise MediaError(f"the server redirected more than {_MAX_REDIRECTS} times")

    def fetch_url(self, url: str, max_bytes: int, byte_range: range | None = None) -> HttpResponse:
        """Download `url`, or its `byte_range`. A body over `max_bytes` raises `MediaError`."""
        range_header = f"bytes={byte_range.start}-{byte_range.stop - 1}" if byte_range else None
        with closing(self.open_response(url, range_header)) as response, translate_http_errors():
            content = join_chunks(response.iter_bytes(), max_bytes)
        if byte_range and response.status_code != httpx.codes.PARTIAL_CONTENT:
            content = content[byte_range.start : byte_range.stop]
        return HttpResponse(str(response.url), content)

    def _send_request(
        self, method: str, url: httpx.URL, range_header: str | None
    ) -> httpx.Response:
        source = httpx.URL(self._source_url)
        is_trusted = _is_same_server(source, url)
        headers = httpx.Headers(
            {
                k: v
                for k, v in self._headers.items()
                if is_trusted or k.lower() not in _CREDENTIAL_HEADERS
            }
        )
        if range_header:
            headers["Range"] = range_header
        has_password = is_trusted and bool(source.userinfo)
        if has_password:
            credentials = b64encode(f"{source.username}:{source.password}".encode()).decode()
            headers.setdefault("Authorization", f"Basic {credentials}")
        configured_cookie = headers.pop("Cookie", None)
        request = self._client.build_request(
            method, url, headers=headers, extensions={"trace": _accept_icy_responses}
        )
        if configured_cookie:
            request.headers["Cookie"] = _merge_cookies(
                configured_cookie, request.headers.get("Cookie", "")
            )
        # DigestAuth repeats the request only if the server answers with a digest challenge.
        auth = httpx.DigestAuth(source.username, source.password) if has_password else None
        return self._client.send(request, stream=True, auth=auth)


def join_chunks(chunks: Iterator[bytes], max_bytes: int) -> bytes:
    """Return a whole body, or raise `MediaError` if it is too large or too slow."""
    deadline = time.monotonic() + _MAX_DOWNLOAD_SECONDS
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > max_bytes:
            raise MediaError(f"the response is larger than {max_bytes >> 20} MB")
        if time.monotonic() > deadline:
            raise MediaError(f"the download took longer than {_MAX_DOWNLOAD_SECONDS:.0f} s")
    return bytes(content)


@contextmanager
def translate_http_errors() -> Iterator[None]:
    try:
        yield
    except httpx.TimeoutException:
        raise MediaError("no data came in time") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise MediaError(_describe_http_error(error)) from None


def _is_same_server(source: httpx.URL, target: httpx.URL) -> bool:
    """Return whether the origins are equal, or `target` is the HTTPS upgrade of `source`."""
    is_upgrade = (target.scheme, target.port) == ("https", None)
    is_same_address = (source.host, source.port) == (target.host, target.port)
    return is_same_address and (source.scheme == target.scheme or is_upgrade)


def _merge_cookies(*headers: str) -> str:
    """Join `Cookie` headers. A later cookie replaces an earlier one of the same name."""
    cookies = [cookie.strip() for header in headers for cookie in header.split(";")]
    return "; ".join({cookie.partition("=")[0]: cookie for cookie in cookies if cookie}.values())


def _accept_icy_responses(event: str, details: dict[str, Any]) -> None:
    """Make each new connection read SHOUTcast's status line `ICY 200 OK` as HTTP/1.0."""
    if not event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        return
    stream = details["return_value"]

    def read_first_bytes(max_bytes: int, timeout: float | None = None) -> bytes:
        del stream.read
        data = b""
        while len(data) < len(_ICY_STATUS_PREFIX) and (chunk := stream.read(max_bytes, timeout)):
            data += chunk
        is_icy = data.startswith(_ICY_STATUS_PREFIX)
        return b"HTTP/1.0 " + data.removeprefix(_ICY_STATUS_PREFIX) if is_icy else data

    stream.read = read_first_bytes


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _describe_http_error(error: BaseException) -> str:
    """Return the message of the root cause of `error`."""
    while cause := error.__cause__ or error.__context__:
        if isinstance(error := cause, ssl.SSLCertVerificationError):
            return f"the server's certificate is not trusted: {error.verify_message}"
    return format_system_error(error)
