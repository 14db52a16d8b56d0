"""The routes under /login: the page, signing in by password or single sign-on, and signing out."""

import hashlib
import math
import re
import secrets
import time
import unicodedata
from collections import deque
from importlib.resources import files
from urllib.parse import parse_qsl

from jinja2 import Environment
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, Router

from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.urls import LOGIN_PATH
from rollboard.backend.server.auth.sessions import Sessions, SignedCookie
from rollboard.backend.server.auth.settings import LoginSettings

WINDOW_SECONDS = 60
MAX_GUESSES_PER_ADDRESS = 5
MAX_GUESSES_OVERALL = 30  # An address is easy to change, or to misstate through a proxy.

_CALLBACK_PATH = f"{LOGIN_PATH}/callback"
_FLOW_SECONDS = 600
# A path on this server. To a browser, //host and /\host are other servers.
_LOCAL_PATH = re.compile(r"/(?![/\\]|login\b)[!-~]{0,2000}")
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}


class Password:
    """The dashboard's shared password, with a rate limit on wrong guesses."""

    def __init__(self, password: str) -> None:
        self._digest = _digest(password)
        self._failures: deque[tuple[float, str]] = deque(maxlen=MAX_GUESSES_OVERALL)

    def seconds_to_wait(self, address: str) -> int:
        """Return how long `address` is locked out. Until then, even the right password is refused."""
        overall = [at for at, _ in self._failures]
        own = [at for at, by in self._failures if by == address]
        limits = ((overall, MAX_GUESSES_OVERALL), (own, MAX_GUESSES_PER_ADDRESS))
        ends = [times[-limit] + WINDOW_SECONDS for times, limit in limits if len(times) >= limit]
        return max([0, *(math.ceil(end - time.monotonic()) for end in ends)])

    def accepts(self, guess: str, address: str) -> bool:
        """Return whether `guess` is right. A wrong one counts towards the rate limit."""
        is_right = secrets.compare_digest(_digest(guess), self._digest)
        if not is_right:
            self._failures.append((time.monotonic(), address))
        return is_right


def _digest(text: str) -> bytes:
    """Hash a password to a fixed length, so that the time of a comparison does not reveal its length."""
    return hashlib.sha256(unicodedata.normalize("NFC", text.strip()).encode(errors="replace")).digest()


class Login:
    """The login's state and handlers. `router` is the ASGI app that serves them."""

    def __init__(self, settings: LoginSettings) -> None:
        self.sessions = Sessions()
        self._password = Password(settings.password) if settings.password else None
        self._provider = None
        if settings.oidc:
            from rollboard.backend.server.auth.oidc import Provider  # Authlib is an extra.

            self._provider = Provider(settings.oidc)
        self._flow = SignedCookie("rollboard_sign_in", _FLOW_SECONDS, LOGIN_PATH)
        source = files("rollboard.backend.server.auth").joinpath("login.html").read_text(encoding="utf-8")
        self._template = Environment(autoescape=True).from_string(source)
        routes = [
            Route(LOGIN_PATH, self._show),
            Route(LOGIN_PATH, self._check_password, methods=["POST"]),
            Route(f"{LOGIN_PATH}/provider", self._go_to_provider, methods=["POST"]),
            Route(_CALLBACK_PATH, self._return_from_provider),
            Route(f"{LOGIN_PATH}/out", self._sign_out, methods=["POST"]),
        ]
        self.router = ExceptionMiddleware(Router(routes, redirect_slashes=False))  # For its 404 and 405.

    async def _show(self, request: Request) -> Response:
        wanted = _safe_next_path(request.query_params.get("next"))
        return RedirectResponse(wanted, 303) if self.sessions.find(request) else self._page(wanted)

    async def _check_password(self, request: Request) -> Response:
        form = await _form(request)
        wanted, address = _safe_next_path(form.get("next")), request.client.host if request.client else ""
        if self._password is None:
            return self._page(wanted, 400, "This dashboard has no password.")
        if seconds := self._password.seconds_to_wait(address):
            response = self._page(wanted, 429, f"Too many wrong passwords. Try again in {seconds} s.")
            response.headers["Retry-After"] = str(seconds)
            return response
        if not self._password.accepts(form.get("password", ""), address):
            return self._page(wanted, 401, "That is not the password.")
        return self._start_session(request, wanted, "", _origin(request))

    async def _go_to_provider(self, request: Request) -> Response:
        wanted, origin = _safe_next_path((await _form(request)).get("next")), _origin(request)
        if self._provider is None:
            return self._page(wanted, 400, "This dashboard has no single sign-on.")
        try:
            url, flow = await self._provider.begin(origin + _CALLBACK_PATH)
        except RollboardError as error:
            return self._page(wanted, 502, str(error))
        response = RedirectResponse(url, 303)
        self._flow.write(request, response, {**flow, "next": wanted, "origin": origin}, origin)
        return response

    async def _return_from_provider(self, request: Request) -> Response:
        flow, answer = self._flow.read(request), request.query_params
        state = answer.get("state", "").encode()
        if not (self._provider and flow and secrets.compare_digest(state, flow["state"].encode())):
            return self._page("/", 400, "This sign-in has expired, or began in another browser. Start again.")
        try:
            if "code" not in answer:
                raise BadInput(f"{self._provider.name} did not sign you in: {answer.get('error', '')[:100]}")
            user = await self._provider.finish(flow["origin"] + _CALLBACK_PATH, answer["code"], flow)
        except RollboardError as error:
            response = self._page(flow["next"], 403 if isinstance(error, BadInput) else 502, str(error))
        else:
            response = self._start_session(request, flow["next"], user, flow["origin"])
        self._flow.remove(request, response)
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = RedirectResponse(LOGIN_PATH, 303)
        self.sessions.end(request, response)
        return response

    def _start_session(self, request: Request, wanted: str, user: str, origin: str) -> Response:
        response = RedirectResponse(wanted, 303)
        self.sessions.begin(request, response, user, origin)
        return response

    def _page(self, wanted: str, status: int = 200, problem: str = "") -> Response:
        page = self._template.render(
            next=wanted,
            problem=problem,
            has_password=self._password is not None,
            provider=self._provider and self._provider.name,
        )
        return HTMLResponse(page.encode(errors="replace"), status, _PAGE_HEADERS)


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


def _safe_next_path(wanted: str | None) -> str:
    """Return `wanted` if it is a page of this server, and otherwise "/". This prevents open redirects."""
    return wanted if wanted and _LOCAL_PATH.fullmatch(wanted) else "/"


def _origin(request: Request) -> str:
    """Return this server's origin as the browser sees it, whatever a proxy passes on.

    `HostCheck` has already vetted the Origin header.
    """
    return request.headers.get("origin") or f"{request.url.scheme}://{request.url.netloc}"
