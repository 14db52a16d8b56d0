"""Patience for huggingface_hub, whose questions about a repository wait for ever and are never repeated."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, get_session, set_client_factory
from huggingface_hub.errors import HfHubHTTPError

ANSWER_SECONDS = 30.0
_WRITE_SECONDS = 300.0  # A large commit takes the Hub a while.
_PAUSE_SECONDS = (1, 3)
_LONGEST_PAUSE_SECONDS = 15
_BUSY = (408, 429, 500, 502, 503, 504)
T = TypeVar("T")


@cache
def limit_waiting() -> None:
    """By a factory, because the library replaces its client after a failed connection."""
    hooks: dict[str, list[Any]] = dict(get_session().event_hooks)
    hooks["request"] = [*hooks["request"], _fill_in_time_outs]
    set_client_factory(lambda: httpx2.Client(event_hooks=hooks, follow_redirects=True, timeout=None))


def _fill_in_time_outs(request: httpx2.Request) -> None:
    """Many calls pass `timeout=None`, which overrides a client's own."""
    least = ANSWER_SECONDS if request.method in ("GET", "HEAD") else _WRITE_SECONDS
    seconds = max(least, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    given = request.extensions["timeout"]
    request.extensions["timeout"] = {name: each or seconds for name, each in given.items()}


def ask_hub(question: Callable[[], T]) -> T:
    """Again while the Hub is busy, unless it asks for a long wait."""
    limit_waiting()
    for pause in _PAUSE_SECONDS:
        try:
            return question()
        except Exception as error:
            # A download's failure comes wrapped in another error.
            answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
            if not isinstance(answer, HfHubHTTPError) or answer.response.status_code not in _BUSY:
                raise
            asked = answer.response.headers.get("Retry-After", "")
            if (seconds := int(asked) if asked.isdecimal() else pause) > _LONGEST_PAUSE_SECONDS:
                raise
        time.sleep(seconds)
    return question()
