"""Access control: token authentication, cross-site protection and request size limits."""

import asyncio
import hmac
import logging
import os
import secrets
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from redis import RedisError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vcdstream.store.tokens import (
    MAIN_TOKEN_NAME,
    SECRET_PREFIX,
    AccessToken,
    TokenStore,
    derive_session_key,
)
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.web import MIN_TOKEN_LENGTH

logger = logging.getLogger(__name__)

UNAUTHENTICATED_PATHS = ("/metrics", "/healthz", "/readyz")
_BYTES_PER_MB = 10**6
_MAX_SCHEDULE_BYTES = 20 * _BYTES_PER_MB
_MAX_JSON_BYTES = _BYTES_PER_MB
_COOKIE_LIFETIME_SECONDS = 30 * 86400
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def is_loopback(address: str) -> bool:
    """Return whether HOST:PORT is a loopback address."""
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def resolve_access_token(settings: Settings) -> str | None:
    """Return the configured token; otherwise None on loopback, or a generated, stored token."""
    if settings.token:
        return settings.token.get_secret_value()
    if is_loopback(settings.listen):
        return None
    path = settings.data_dir / "token"
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            print(secrets.token_urlsafe(24), file=file)
    token = path.read_text(encoding="utf-8-sig").strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise VcdstreamError(f"{path}: a token needs at least {MIN_TOKEN_LENGTH} characters")
    logger.info("the console and the API ask for the token in %s", path)
    return token


class AccessControlMiddleware:
    """Middleware that every request passes before any route sees it.

    It sets `token_name` and `metadata_scope` in `request.state`, and `session_key` for a named
    token. `metadata_scope` is None unless the token is limited.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, token_store: TokenStore, max_upload_bytes: int
    ) -> None:
        self._token_store = token_store
        self._app, self._token, self._max_upload_bytes = app, token, max_upload_bytes
        # The cookie holds no token, and two monitors on one host do not share its name.
        digest = hmac.new((token or "").encode(), b"console", "sha256").hexdigest()
        self._cookie_name, self._cookie_value = f"vcdstream-{digest[:8]}", digest[8:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        max_bytes, received_bytes = self._get_body_limit(scope["path"], scope["method"]), 0
        too_large = HTTPException(
            413, f"The request is larger than {max_bytes / _BYTES_PER_MB:,g} MB."
        )

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                raise too_large
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request = Request(scope, receive_with_limit)
        try:
            response = await self._authorize(request)
            if not response and int(request.headers.get("content-length", 0)) > max_bytes:
                raise too_large
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        await (response or self._app)(scope, receive_with_limit, send_with_headers)

    def _get_body_limit(self, path: str, method: str) -> int:
        if path == "/api/v1/checks" or (method == "PUT" and path.startswith("/api/v1/references/")):
            return self._max_upload_bytes
        has_schedule = path == "/api/v1/report" or path.startswith("/api/v1/schedules/")
        return _MAX_SCHEDULE_BYTES if has_schedule else _MAX_JSON_BYTES

    async def _authorize(self, request: Request) -> Response | None:
        """Return the middleware's own response, or None to pass the request to the routes."""
        path, state = request.scope["path"], request.state
        state.token_name = state.metadata_scope = state.session_key = None
        # DNS rebinding: a site whose name resolves to 127.0.0.1 counts as the same origin.
        if not self._token and not is_loopback(request.headers.get("host", "")):
            raise HTTPException(403, "Use localhost as the host, or set a token.")
        if _is_from_another_site(request):
            raise HTTPException(403, "Requests from other web sites are refused.")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        # A named token is checked even where none is required, so that it behaves the same there.
        if path in UNAUTHENTICATED_PATHS or not (self._token or bearer.startswith(SECRET_PREFIX)):
            return None
        if path == "/login" and request.method == "POST":
            return await self._sign_in(request)
        cookie = request.cookies.get(self._cookie_name, "")
        session_key = self._derive_session_key(bearer) or cookie
        if token := await self._find_token(session_key):
            if token.where is not None and request.method not in ("GET", "HEAD"):
                raise HTTPException(403, "This token is read-only.")
            state.token_name, state.metadata_scope = token.name, token.where
            state.session_key = None if token.name == MAIN_TOKEN_NAME else session_key
            return None
        if path.startswith("/api/"):
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`.", challenge)
        return _render_login_page()

    def _derive_session_key(self, secret: str) -> str:
        """Return the cookie value for `secret`, or "" if it cannot be a token."""
        if self._token and _matches_secret(secret, self._token):
            return self._cookie_value
        return derive_session_key(secret) if secret.strip().startswith(SECRET_PREFIX) else ""

    async def _find_token(self, session_key: str) -> AccessToken | None:
        if not session_key:
            return None
        if self._token and _matches_secret(session_key, self._cookie_value):
            return AccessToken(MAIN_TOKEN_NAME, None)
        try:
            return await asyncio.to_thread(self._token_store.find_token, session_key)
        except RedisError:
            raise HTTPException(503, "The token cannot be checked: Redis is unavailable.") from None

    async def _sign_in(self, request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        session_key = self._derive_session_key(form.get("token", [""])[0])
        if not await self._find_token(session_key):
            return _render_login_page("That is not the token.")
        response = RedirectResponse("/", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            self._cookie_name,
            session_key,
            _COOKIE_LIFETIME_SECONDS,
            httponly=True,
            secure=secure,
        )
        return response


def _is_from_another_site(request: Request) -> bool:
    """Another port counts as another site. Navigation to a console page is allowed."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_navigation = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        is_page = not request.scope["path"].startswith("/api/")
        return site not in ("same-origin", "none") and not (is_navigation and is_page)
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _matches_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.strip().encode(), secret.encode())


def _render_login_page(problem: str = "") -> Response:
    page = Path(__file__).with_name("login.html").read_text(encoding="utf-8")
    return HTMLResponse(page.replace("<!-- problem -->", problem), 401)
