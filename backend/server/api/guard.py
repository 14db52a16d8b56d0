"""The middleware that every API request passes first."""

import re
import secrets
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollboard.backend.core.secrets import job_token
from rollboard.backend.core.versions import VERSION_HEADER, installed_version
from rollboard.backend.server.auth.refusals import refusal

MAX_BODY_BYTES = 2**20
MAX_EVENTS_BYTES = 32 * 2**20
MAX_IMPORT_BYTES = 2**39  # An archive holds checkpoints. It goes to disk, where it must fit.
_LARGER_LIMITS = {
    "/api/deliveries": MAX_EVENTS_BYTES,
    **dict.fromkeys(["/api/imports", "/api/inspector/columns", "/api/inspector/datasets"], MAX_IMPORT_BYTES),
}
_EVENTS_PATH = re.compile(r"/api/runs/([^/]+)/events")


class ApiGuard:
    """ASGI middleware that checks the bearer token and limits the size of the body.

    /api/health needs no token, and a job's token is good only for posting its own run's events. Every
    response gets Rollboard's version in a header.
    """

    def __init__(self, app: ASGIApp, token: Callable[[], str]) -> None:
        self._app, self._token = app, token
        self._version = (VERSION_HEADER.lower().encode(), installed_version().encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), self._version]
            await send(message)

        app = self._app if scope["type"] == "lifespan" else self._app_for(scope)
        await app(scope, receive, send_with_version)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers, method, path = Headers(scope=scope), scope.get("method"), scope["path"]
        events = _EVENTS_PATH.fullmatch(path) if method == "POST" else None
        accepted = [self._token(), *([job_token(self._token(), events[1])] if events else [])]
        if path != "/api/health" and not _has_bearer_token(accepted, headers):
            message = "The runner refused the token. Set ROLLBOARD_TOKEN to the runner's own."
            return refusal(scope, 401, message, {"WWW-Authenticate": "Bearer"})
        # Content-Length can be trusted, since the HTTP server enforces it. A chunked body states none.
        if "transfer-encoding" in headers:
            return refusal(scope, 411, "A request must state its Content-Length.")
        limit = MAX_EVENTS_BYTES if events else _LARGER_LIMITS.get(path, MAX_BODY_BYTES)
        if int(headers.get("content-length", 0)) > limit:
            return refusal(scope, 413, f"A request's body may be at most {limit} bytes.")
        return self._app


def _has_bearer_token(tokens: list[str], headers: Headers) -> bool:
    scheme, _, offered = headers.get("authorization", "").partition(" ")
    is_known = any(secrets.compare_digest(offered.encode(), token.encode()) for token in tokens)
    return scheme.lower() == "bearer" and is_known
