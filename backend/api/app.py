"""The API as an ASGI app: the token check, limits and errors. It is mounted at /api."""

import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from rollboard.backend import locks
from rollboard.backend.api import export_routes, inspector_routes, result_routes, routes
from rollboard.backend.errors import BadInput, NotFound
from rollboard.backend.export.service import Exports
from rollboard.backend.home import Home
from rollboard.backend.runner.service import open_runner

MAX_BODY_BYTES = 2**20


def _refusal(status: int, message: str) -> JSONResponse:
    # A lone surrogate from the request could not be encoded.
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)


def _field(place: Sequence[str | int]) -> str:
    """The last name, and not an item's number within a list."""
    return next(part for part in reversed(place) if isinstance(part, str))


def create_api() -> FastAPI:
    """It serves requests while inside `backed_by`."""
    # The interactive docs would load scripts from another host.
    api = FastAPI(title="Rollboard", docs_url=None, redoc_url=None, redirect_slashes=False)
    api.include_router(routes.router)
    api.include_router(result_routes.router)
    api.include_router(inspector_routes.router)
    api.include_router(export_routes.router)

    @api.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.scope["path"] != "/api/health":
            offered = request.headers.get("authorization", "").encode()
            if not secrets.compare_digest(offered, f"Bearer {api.state.token}".encode()):
                refusal = _refusal(
                    401, "The runner refused the token. Set ROLLBOARD_TOKEN to the runner's own."
                )
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        if "transfer-encoding" in request.headers:
            return _refusal(411, "A request must state its Content-Length.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _refusal(413, f"A request's body may be at most {MAX_BODY_BYTES} bytes.")
        return await call_next(request)

    @api.exception_handler(BadInput)
    def bad_input(_: Request, error: BadInput) -> Response:
        return _refusal(404 if isinstance(error, NotFound) else 422, str(error))

    @api.exception_handler(RequestValidationError)
    def bad_request(_: Request, error: RequestValidationError) -> Response:
        return _refusal(422, "\n".join(f"{_field(each['loc'])}: {each['msg']}." for each in error.errors()))

    return api


@contextmanager
def backed_by(api: FastAPI, home: Home) -> Iterator[None]:
    """Open the store and run the supervisor for `api`."""
    with open_runner(home) as runner:
        api.state.runner, api.state.token = runner, home.token()
        api.state.exports = Exports(runner, home)
        yield


@contextmanager
def announced(home: Home, url: str) -> Iterator[None]:
    """Let commands and pages find this server."""
    lock = locks.try_hold(home.runner_lock, patience_seconds=1)
    if lock is None:
        raise already_up(home)
    with lock:
        lock.write(url)
        lock.flush()
        yield


def already_up(home: Home) -> BadInput:
    return BadInput(
        f"Rollboard is already up for {home.path}, at {locks.holders_note(home.runner_lock)}. "
        "Use that one, or set ROLLBOARD_HOME to another folder."
    )
