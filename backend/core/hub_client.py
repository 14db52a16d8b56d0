"""Timeouts and retries for huggingface_hub, whose metadata requests have neither."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, get_session, set_client_factory
from huggingface_hub.errors import HfHubHTTPError
from tenacity import RetryCallState, retry

READ_TIMEOUT_SECONDS = 30.0
_WRITE_TIMEOUT_SECONDS = 300.0  # A large commit takes the Hub a while.
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
T = TypeVar("T")


@cache
def install_timeouts() -> None:
    """Give every huggingface_hub request in this process a timeout.

    It installs a client factory, because the library replaces its client after a failed connection.
    """
    hooks: dict[str, list[Any]] = dict(get_session().event_hooks)
    hooks["request"] = [*hooks["request"], _fill_in_timeouts]
    set_client_factory(lambda: httpx2.Client(event_hooks=hooks, follow_redirects=True, timeout=None))


def _fill_in_timeouts(request: httpx2.Request) -> None:
    # Set on each request, because many calls pass `timeout=None`, which overrides the client's own.
    minimum = READ_TIMEOUT_SECONDS if request.method in ("GET", "HEAD") else _WRITE_TIMEOUT_SECONDS
    seconds = max(minimum, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    given = request.extensions["timeout"]
    request.extensions["timeout"] = {name: each or seconds for name, each in given.items()}


def _retry_delay(state: RetryCallState) -> float:
    """Return the Hub's Retry-After, or else 1 s and then 3 s; infinity if the error is not transient."""
    error = state.outcome.exception() if state.outcome else None
    # A download's failure comes wrapped in another error.
    cause = error if isinstance(error, HfHubHTTPError) else error and error.__cause__
    if not isinstance(cause, HfHubHTTPError) or cause.response.status_code not in _TRANSIENT_STATUSES:
        return float("inf")
    retry_after = cause.response.headers.get("Retry-After", "")
    return float(retry_after if retry_after.isdecimal() else 3 ** (state.attempt_number - 1))


def _should_stop(state: RetryCallState) -> bool:
    return state.attempt_number == 3 or state.upcoming_sleep > 15


@retry(wait=_retry_delay, stop=_should_stop, reraise=True)
def call_hub(call: Callable[[], T]) -> T:
    """Run a call to the Hub with timeouts, up to three times while the Hub is busy.

    Any other error is raised at once, as is one for which the Hub asks for a wait of over 15 s.
    """
    install_timeouts()
    return call()
