"""Reduces URLs to their scheme and host, before text is logged, stored or served."""

import re

REDACTED = "***"

_URL = re.compile(r"\b([a-z][a-z0-9+]{0,15})://(\S+)", re.IGNORECASE)
_TRAILING_PUNCTUATION = "'\").,:;}>"
_HOST_PATTERN = re.compile(r"(\[[\w:.%]+\]|[\w.-]*)(:\d+)?")
_PATH_SCHEMES = ("unix", "file")
"""These have a local path in place of a host."""


def redact_urls(text: str) -> str:
    """Remove everything but the scheme, host and port from each URL. Any of it can be a secret."""
    return _URL.sub(_redact_url, text)


def _redact_url(url: re.Match[str]) -> str:
    scheme, remainder = url[1], url[2].rstrip(_TRAILING_PUNCTUATION)
    if remainder.endswith("]") and "[" not in remainder:
        remainder = remainder.rstrip(_TRAILING_PUNCTUATION + "]")
    punctuation = url[2][len(remainder) :]
    userinfo, _, address = remainder.rpartition("@")
    # Such an @ ends an unescaped password, or is in the path or query: the host is unknown.
    if re.search("[/?#]", userinfo):
        return f"{scheme}://{REDACTED}{punctuation}"
    if scheme.lower() in _PATH_SCHEMES:
        return f"{scheme}://{address.partition('?')[0]}{punctuation}"
    host = re.split("[/?#|]", address)[0]
    return f"{scheme}://{host if _HOST_PATTERN.fullmatch(host) else REDACTED}{punctuation}"
