"""The middleware in front of everything that the dashboard serves: pages, websocket, media and uploads."""

from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollboard.backend.core.urls import LOGIN_PATH, USER_HEADER, is_loopback
from rollboard.backend.server.auth.login import Login
from rollboard.backend.server.auth.refusals import POLICY_VIOLATION, refusal
from rollboard.backend.server.auth.sessions import Session
from rollboard.backend.server.auth.settings import LoginSettings

MAX_UPLOAD_BYTES = 201 * 2**20  # Streamlit's own limit for a file, and the form around it.
MAX_FORM_BYTES = 16 * 2**10
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_SECURITY_HEADERS = [
    (b"x-frame-options", b"SAMEORIGIN"),  # Another site could frame the Start button under one of its own.
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


class LoginGate:
    """ASGI middleware that requires a signed-in session or, if there is no login, a local visitor.

    It also limits the size of bodies, adds security headers, and names the user to the pages in a header
    that a visitor cannot set.
    """

    def __init__(self, app: ASGIApp, login: LoginSettings | None, api: BaseRoute | None) -> None:
        """Wrap `app`. Requests for the `api` route pass through: it has its own token check and limits."""
        self._app, self._api = app, api
        self._pages = RequestBodyLimitMiddleware(app, MAX_UPLOAD_BYTES)
        self._login = Login(login) if login else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (self._api and self._api.matches(scope)[0] == Match.FULL):
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_SECURITY_HEADERS]
            await send(message)

        return await self._app_for(scope)(scope, receive, send_with_headers)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers = MutableHeaders(scope=scope)
        del headers[USER_HEADER]
        if self._login is None:
            return self._without_login(scope, headers)
        if f"{scope['path']}/".startswith(f"{LOGIN_PATH}/"):
            return RequestBodyLimitMiddleware(self._login.router, MAX_FORM_BYTES)
        if (session := self._login.sessions.find(HTTPConnection(scope))) is None:
            return _to_login(scope, headers)
        # Reading the cookie has put a copy of the headers in the scope.
        MutableHeaders(scope=scope)[USER_HEADER] = quote(session.user, errors="replace")
        return self._socket_for(self._login, session) if scope["type"] == "websocket" else self._pages

    def _without_login(self, scope: Scope, headers: MutableHeaders) -> ASGIApp:
        """Serve only direct requests on loopback.

        The check at start-up cannot see a proxy, or the address that another ASGI server listens on.
        """
        if is_loopback(scope["server"][0]) and not any(name in headers for name in _PROXY_HEADERS):
            return self._pages
        return refusal(
            scope,
            403,
            "This dashboard has no login, so it does not answer a proxy or another machine. "
            "Set ROLLBOARD_PASSWORD where it starts.",
        )

    def _socket_for(self, login: Login, session: Session) -> ASGIApp:
        """Wrap a page's websocket, so that an open tab stops working when its session ends."""

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            is_closed = False

            async def receive_while_open() -> Message:
                nonlocal is_closed
                message = await receive()
                if message["type"] != "websocket.receive" or login.sessions.is_open(session):
                    return message
                is_closed = True
                await send({"type": "websocket.close", "code": POLICY_VIOLATION})
                return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}

            async def send_while_open(message: Message) -> None:
                if not is_closed:
                    await send(message)

            await self._app(scope, receive_while_open, send_while_open)

        return app


def _to_login(scope: Scope, headers: MutableHeaders) -> ASGIApp:
    """Redirect a browser's navigation to the login page, and answer anything else with 401."""
    if scope.get("method") != "GET" or "text/html" not in headers.get("accept", ""):
        return refusal(scope, 401, "You are signed out. Reload this page to sign in.")
    query = scope["query_string"].decode(errors="replace")
    wanted = quote(scope["path"], errors="replace") + (f"?{query}" if query else "")
    return RedirectResponse(LOGIN_PATH + ("" if wanted == "/" else f"?{urlencode({'next': wanted})}"), 303)
