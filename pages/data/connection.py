"""The pages' connection to the runner, and the polling that keeps a page up to date.

A page calls `client()` to act, and `fetch_cached` to read stored data. To stay live it then calls
`redraw_on_change` with what it drew and a way to fetch that again. The timer is a Streamlit fragment, which
reruns without the rest of the page. Each tick refreshes the store's version, so while that is unchanged a
`fetch_cached` call makes no request and nothing is redrawn. `PollThrottle` slows the timers as more pages
open, to leave the CPU to training.
"""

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
from rollboard.pages.data.cache import StoreVersion, get_or_compute

# The share of one core that redraws may use, for all live pages but one.
_CPU_SHARE = 0.03
_MAX_INTERVAL_SECONDS = 15.0
_DEFAULT_REDRAW_SECONDS = 0.015  # Assumed until some redraws have been timed.

T = TypeVar("T")

_shared_client = lru_cache(maxsize=4)(ArchiveClient)
_store_version = lru_cache(maxsize=4)(StoreVersion)
_IS_REDRAW = "is_redraw"
_RETRY_SECONDS = 2.0


class PollThrottle:
    """Chooses polling intervals so that many live pages together use little CPU.

    A single page polls as fast as it asks to. With others open, the interval grows with their number and with
    the recent cost of a redraw, up to `_MAX_INTERVAL_SECONDS`.
    """

    def __init__(self) -> None:
        self._due: dict[Hashable, float] = {}  # When each page counts as closed, unless it polls again.
        self._costs = deque([_DEFAULT_REDRAW_SECONDS], maxlen=20)
        self._lock = threading.Lock()

    def record_redraw(self, cpu_seconds: float) -> None:
        with self._lock:
            self._costs.append(cpu_seconds)

    def record_poll(self, page: Hashable, interval: float) -> None:
        """Count `page` as open until its next poll is overdue."""
        with self._lock:
            self._due[page] = time.monotonic() + 1.5 * interval + 1

    def interval(self, page: Hashable, fastest: float) -> float:
        """Return the seconds that `page` should wait between polls, at least `fastest`."""
        with self._lock:
            now = time.monotonic()
            self._due = {each: due for each, due in self._due.items() if due > now}
            others = len(self._due.keys() - {page})
            return max(fastest, min(_MAX_INTERVAL_SECONDS, others * fmean(self._costs) / _CPU_SHARE))


_throttle = PollThrottle()


def client() -> ArchiveClient:
    """Return the client that all pages share. Raises RunnerUnreachable if no runner is up."""
    home = Home.from_environment()
    if (url := runner_url(home)) is None:
        raise RunnerUnreachable(f"No runner is up for {home.path}.")
    return _shared_client(url, home.token())


def is_runner_elsewhere() -> bool:
    """Return whether ROLLBOARD_URL is set, in which case the runner's paths may not exist here."""
    return bool(os.environ.get("ROLLBOARD_URL"))


def fetch_cached(query: Callable[..., T], *arguments: Hashable) -> T:
    """Return `query(client(), *arguments)`, cached for all pages until the store changes.

    For example, `fetch_cached(Client.run, run_id)`. The result must depend only on the arguments and the
    store, and must not be mutated.
    """
    runner = client()
    version = (runner, _store_version(runner).value)
    return get_or_compute((query, arguments), version, lambda: query(runner, *arguments))


@contextmanager
def track_draw() -> Iterator[None]:
    """Wrap one draw of a page.

    A visit or a click first refreshes the store's version. A redraw that a poll asked for has just done so,
    and is timed for the throttle instead.
    """
    is_redraw, started = st.session_state.pop(_IS_REDRAW, False), time.thread_time()
    if not is_redraw:
        _store_version(client()).refresh(is_poll=False)
    yield
    if is_redraw:
        _throttle.record_redraw(time.thread_time() - started)


def redraw_on_change(current: object, fetch: Callable[[], object], seconds: float) -> None:
    """Poll `fetch`, and redraw the page when its result differs from `current`, which the page shows.

    `seconds` is the shortest interval; it grows when other live pages are open.
    """
    page = st.session_state.setdefault("page_id", uuid.uuid4())
    interval = _throttle.interval(page, seconds)
    _throttle.record_poll(page, interval)

    def poll() -> None:
        _throttle.record_poll(page, interval)
        try:
            _store_version(client()).refresh(is_poll=True)
            changed = (now := fetch()) is not current and now != current
        except RunnerUnreachable:
            st.warning("The runner cannot be reached, so this page may be out of date. Trying again.")
            return
        except RollboardError:
            st.rerun()  # The page itself says what is wrong.
        # The interval drifts as other pages open and close, and only a redraw can reset the timer.
        if changed or not interval / 2 <= _throttle.interval(page, seconds) <= 2 * interval:
            st.session_state[_IS_REDRAW] = True
            st.rerun()

    _run_every(interval, poll)


def redraw_when_runner_ready(is_ready: Callable[[ArchiveClient], bool] = lambda _: True) -> None:
    """Retry a page that could not be drawn, as soon as the runner answers and `is_ready` holds."""

    def poll() -> None:
        with suppress(RollboardError):
            _store_version(client()).refresh(is_poll=True)
            if is_ready(client()):
                st.rerun()

    _run_every(_RETRY_SECONDS, poll)


def redraw_after(seconds: float, callback: Callable[[], None]) -> None:
    """Call `callback` after `seconds`, then redraw the page."""

    def fire() -> None:
        callback()
        st.rerun()

    _run_every(seconds, fire)


def _run_every(seconds: float, callback: Callable[[], None]) -> None:
    is_first_call = True

    @st.fragment(run_every=seconds)
    def timer() -> None:
        nonlocal is_first_call
        if not is_first_call:  # The first call is part of drawing the page.
            callback()
        is_first_call = False

    timer()
