"""The API as an ASGI app, mounted at /api: its routes, middleware and error handlers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError

from rollboard.backend.core import files, locks
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.files import load_private_token
from rollboard.backend.core.home import Home
from rollboard.backend.server.api import (
    exchange_routes,
    inspector_routes,
    playground_routes,
    queue_routes,
    result_routes,
    routes,
)
from rollboard.backend.server.api.guard import ApiGuard
from rollboard.backend.server.auth.refusals import api_error
from rollboard.backend.server.exports import Exports
from rollboard.backend.server.service import open_runner


def _field(location: Sequence[str | int]) -> str:
    """Return the last field name in a validation error's location, skipping list indexes."""
    return next(part for part in reversed(location) if isinstance(part, str))


def create_api() -> FastAPI:
    """Build the FastAPI app. It can serve requests only inside `attach_runner`."""
    # The interactive docs would load scripts from another host.
    api = FastAPI(title="Rollboard", docs_url=None, redoc_url=None, redirect_slashes=False)
    for module in (routes, queue_routes, result_routes, inspector_routes, playground_routes, exchange_routes):
        api.include_router(module.router)
    api.add_middleware(ApiGuard, token=lambda: api.state.token)

    @api.exception_handler(BadInput)
    def bad_input(_: Request, error: BadInput) -> Response:
        return api_error(404 if isinstance(error, NotFound) else 422, str(error))

    @api.exception_handler(RequestValidationError)
    def bad_request(_: Request, error: RequestValidationError) -> Response:
        return api_error(422, "\n".join(f"{_field(each['loc'])}: {each['msg']}." for each in error.errors()))

    @api.exception_handler(OperationalError)
    def store_refused(_: Request, error: OperationalError) -> Response:
        if not files.is_disk_full(api.state.home.path):
            raise error
        return api_error(507, "The runner's disk is full, so nothing was changed. Make room, and try again.")

    return api


@contextmanager
def attach_runner(api: FastAPI, home: Home) -> Iterator[None]:
    """Open a runner on the data folder, and serve `api` from it until the block ends."""
    with open_runner(home) as runner:
        api.state.runner, api.state.token = runner, load_private_token(home)
        api.state.home, api.state.exports = home, Exports(runner, home)
        yield


@contextmanager
def announce_runner(home: Home, url: str) -> Iterator[None]:
    """Publish this server's URL in the runner lock, where commands and pages look for it.

    Raises BadInput if another server holds the lock.
    """
    lock = locks.try_acquire(home.runner_lock, timeout_seconds=1)
    if lock is None:
        raise already_up_error(home)
    with lock:
        lock.write(url)
        lock.flush()
        yield


def already_up_error(home: Home) -> BadInput:
    """Return the error to raise when the data folder already has a server."""
    return BadInput(
        f"Rollboard is already up for {home.path}, at {locks.read_holder_note(home.runner_lock)}. "
        "Use that one, or set ROLLBOARD_HOME to another folder."
    )
