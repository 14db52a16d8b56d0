"""Turning a request or a websocket away, from middleware."""

from collections.abc import Mapping

from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Scope
from starlette.websockets import WebSocketClose

POLICY_VIOLATION = 1008


def api_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A lone surrogate from the request could not be encoded.
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status, headers)


def refusal(scope: Scope, status: int, message: str, headers: Mapping[str, str] | None = None) -> ASGIApp:
    if scope["type"] == "websocket":
        return WebSocketClose(POLICY_VIOLATION)
    if scope["path"].startswith(("/api/", "/_stcore/")):  # An open tab shows a refusal only if it is JSON.
        return api_error(status, message, headers)
    return PlainTextResponse(message, status, headers)
