"""The name of a source that is given only as a URL."""

import re
from hashlib import sha256
from urllib.parse import urlsplit

MAX_NAME_LENGTH = 200
_DIGEST_LENGTH = 6
_VARIABLE_SEGMENT_PATTERN = re.compile(
    r"[^/]*=[^/]*|[^/]*(?:[A-Za-z0-9]{20}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3})[^/]*"
)
"""A path segment with 20 consecutive alphanumerics, a UUID or a signature (`exp=1~hmac=2`)."""
_IPTV_ACCOUNT_PATTERN = re.compile(r"^((?:/live)?)/[^/]+/[^/]+(/\d+(?:\.\w+)?)$")
"""The account before the channel number: /live/USER/PASSWORD/123.ts"""


def build_default_name(url: str) -> str:
    """Return the host and port of `url`, and a short digest of its path if it has one."""
    host, address = urlsplit(url).netloc.rpartition("@")[2], get_stable_address(url)
    if address == host:
        return host
    digest = sha256(address.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]
    return f"{host[: MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]}-{digest}"


def get_stable_address(url: str) -> str:
    """Return the host and path of `url`, without the parts that change with its credentials.

    The result can contain a secret. It must not change: release 0.2.0 stored it as the name.
    """
    scheme, _, remainder = url.partition("://")
    userinfo, _, remainder = remainder.rpartition("@")
    if "?" in userinfo and "/" in userinfo:
        return "***"
    stripped = remainder.rstrip("'\").,:;]}>")
    address, *query = re.split("[?#]", stripped, maxsplit=1)
    host, slash, path = address.partition("/")
    path = _IPTV_ACCOUNT_PATTERN.sub(r"\1/***/***\2", slash + path)
    path = _VARIABLE_SEGMENT_PATTERN.sub("***", path)
    if scheme.startswith("rtmp"):  # The stream key follows the application name.
        path = re.sub(r"^(/[^/]+/).+", r"\1***", path)
    punctuation = "" if query else remainder[len(stripped) :]
    return (host + path + punctuation).rstrip("/")[:MAX_NAME_LENGTH]
