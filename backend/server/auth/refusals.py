"""The responses with which middleware refuses a request or a websocket."""

from collections.abc import Mapping

from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Scope
from starlette.websockets import WebSocketClose

from rollboard.backend.core.text import valid_utf8

POLICY_VIOLATION = 1008


def api_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error in the API's form, `{"detail": message}`."""
    # A lone surrogate from the request could not be encoded.
    return JSONResponse({"detail": valid_utf8(message)}, status, headers)


def refusal(scope: Scope, status: int, message: str, headers: Mapping[str, str] | None = None) -> ASGIApp:
    """Return the ASGI app that refuses this connection: a websocket close, JSON or plain text."""
    if scope["type"] == "websocket":
        return WebSocketClose(POLICY_VIOLATION)
    if scope["path"].startswith(("/api/", "/_stcore/")):  # An open tab shows a refusal only if it is JSON.
        return api_error(status, message, headers)
    return PlainTextResponse(message, status, headers)
