"""The pages' client, and keeping a page up to date through it."""

import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from statistics import fmean
from typing import TypeVar

import streamlit as st

from rollboard.backend.client.internal import ArchiveClient
from rollboard.backend.core.errors import RollboardError, RunnerUnreachable
from rollboard.backend.core.home import Home, runner_url
from rollboard.pages.data.cache import StoreVersion, kept

# Of one core, for the redraws of all live pages but one.
_CPU_SHARE = 0.03
_SLOWEST_SECONDS = 15.0
_USUAL_REDRAW_SECONDS = 0.015  # Until some have been timed.

T = TypeVar("T")

_shared_client = lru_cache(maxsize=4)(ArchiveClient)
_version_of = lru_cache(maxsize=4)(StoreVersion)
_HAS_NEWS = "has_news"
_RETRY_SECONDS = 2.0


class Pace:
    def __init__(self) -> None:
        self._due: dict[Hashable, float] = {}  # When each page counts as closed, unless it is heard from.
        self._costs = deque([_USUAL_REDRAW_SECONDS], maxlen=20)
        self._lock = threading.Lock()

    def redrew(self, cpu_seconds: float) -> None:
        with self._lock:
            self._costs.append(cpu_seconds)

    def heard_from(self, page: Hashable, interval: float) -> None:
        with self._lock:
            self._due[page] = time.monotonic() + 1.5 * interval + 1

    def interval(self, page: Hashable, fastest: float) -> float:
        with self._lock:
            now = time.monotonic()
            self._due = {each: due for each, due in self._due.items() if due > now}
            others = len(self._due.keys() - {page})
            return max(fastest, min(_SLOWEST_SECONDS, others * fmean(self._costs) / _CPU_SHARE))


_pace = Pace()


def client() -> ArchiveClient:
    home = Home.from_environment()
    if (url := runner_url(home)) is None:
        raise RunnerUnreachable(f"No runner is up for {home.path}.")
    return _shared_client(url, home.token())


def is_runner_elsewhere() -> bool:
    """Its paths may then mean nothing on this machine."""
    return bool(os.environ.get("ROLLBOARD_URL"))


def shared(ask: Callable[..., T], *arguments: Hashable) -> T:
    """`ask(client, *arguments)`, for all pages until the store changes. It must depend on that alone."""
    runner = client()
    return kept((ask, arguments), (runner, _version_of(runner).seen), lambda: ask(runner, *arguments))


@contextmanager
def drawing() -> Iterator[None]:
    """Around each draw of a page."""
    is_redraw, started = st.session_state.pop(_HAS_NEWS, False), time.thread_time()
    if not is_redraw:
        _version_of(client()).look(is_poll=False)
    yield
    if is_redraw:
        _pace.redrew(time.thread_time() - started)


def redraw_on_change(shown: object, fetch: Callable[[], object], seconds: float) -> None:
    """Poll cheaply, and draw the page again only when `fetch` differs from what it shows."""
    page = st.session_state.setdefault("page_id", uuid.uuid4())
    interval = _pace.interval(page, seconds)
    _pace.heard_from(page, interval)

    def poll() -> None:
        _pace.heard_from(page, interval)
        try:
            _version_of(client()).look(is_poll=True)
            changed = (now := fetch()) is not shown and now != shown
        except RunnerUnreachable:
            st.warning("The runner cannot be reached, so this page may be out of date. Trying again.")
            return
        except RollboardError:
            st.rerun()  # The page itself says what is wrong.
        # Only a redraw can set the timer anew, as other pages open and close.
        if changed or not interval / 2 <= _pace.interval(page, seconds) <= 2 * interval:
            st.session_state[_HAS_NEWS] = True
            st.rerun()

    _every(interval, poll)


def redraw_when_runner(is_ready: Callable[[ArchiveClient], bool] = lambda _: True) -> None:
    """For a page that could not be drawn: as soon as the runner answers, and is ready."""

    def poll() -> None:
        with suppress(RollboardError):
            _version_of(client()).look(is_poll=True)
            if is_ready(client()):
                st.rerun()

    _every(_RETRY_SECONDS, poll)


def after_seconds(seconds: float, act: Callable[[], None]) -> None:
    """Then the page is drawn again."""

    def once() -> None:
        act()
        st.rerun()

    _every(seconds, once)


def _every(seconds: float, act: Callable[[], None]) -> None:
    is_first_call = True

    @st.fragment(run_every=seconds)
    def timer() -> None:
        nonlocal is_first_call
        if not is_first_call:  # That one comes with the page itself.
            act()
        is_first_call = False

    timer()
