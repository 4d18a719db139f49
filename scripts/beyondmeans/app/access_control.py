"""ASGI middleware that admits only the browser that holds the access token.

Listening on the loopback address is not enough: other users of the machine can reach the port, and
so can any website that is open in the user's browser.
"""

import re
import secrets
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

MAX_UPLOAD_MEGABYTES = 500
MAX_UPLOAD_BYTES = MAX_UPLOAD_MEGABYTES * 10**6
UPLOAD_TOO_LARGE_MESSAGE = (
    f"A file may be at most {MAX_UPLOAD_MEGABYTES} MB here. The command line has no limit."
)

# Any port is accepted, because an SSH tunnel may forward from a different one.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'self'; form-action 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _has_allowed_origin(connection: HTTPConnection, host: str) -> bool:
    """Return whether the request is same-origin. Only GET and HEAD may omit the Origin header."""
    origin = connection.headers.get("origin")
    if origin is None:
        return connection.scope.get("method") in ("GET", "HEAD")
    return origin == f"http://{host}"


class AccessControlMiddleware:
    """Checks the host, origin, token and body size of every HTTP request and WebSocket.

    The first request gives the token as a query parameter. Its response sets a cookie, which
    authenticates later requests.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token
        # A browser shares cookies between ports, so each server needs a distinct cookie name.
        self._cookie_name = f"beyondmeans-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        rejection = self._find_rejection(connection)
        if rejection is not None:
            response = rejection if scope["type"] == "http" else WebSocketClose()
            await response(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if "token" in connection.query_params:
                    cookie = f"{self._cookie_name}={self._token}; HttpOnly; SameSite=Lax; Path=/"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        await self._app(scope, receive, send_with_headers)

    def _find_rejection(self, connection: HTTPConnection) -> PlainTextResponse | None:
        """Return the error response of the first check that fails, or None if all pass."""
        host = connection.headers.get("host", "")
        if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
            message = "beyondmeans answers only at 127.0.0.1 and localhost."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        if not _has_allowed_origin(connection, host):
            message = "beyondmeans answers only to its own pages."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        if not self._has_valid_token(connection):
            message = "Open the whole address that `beyondmeans app` printed, with its token."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        if "transfer-encoding" in connection.headers:
            return PlainTextResponse("An upload must state its size.", HTTPStatus.LENGTH_REQUIRED)
        if int(connection.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return PlainTextResponse(UPLOAD_TOO_LARGE_MESSAGE, HTTPStatus.CONTENT_TOO_LARGE)
        return None

    def _has_valid_token(self, connection: HTTPConnection) -> bool:
        candidates = (
            connection.query_params.get("token", ""),
            connection.cookies.get(self._cookie_name, ""),
        )
        return any(
            secrets.compare_digest(candidate.encode(), self._token.encode())
            for candidate in candidates
        )
