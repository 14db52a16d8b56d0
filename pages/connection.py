"""The pages' client, and keeping a page up to date through it."""

from collections.abc import Callable
from functools import lru_cache

import streamlit as st

from rollboard.backend.client import runner_url
from rollboard.backend.errors import RollboardError, RunnerUnreachable
from rollboard.backend.home import Home
from rollboard.backend.inspector_client import InspectorClient

_shared_client = lru_cache(maxsize=4)(InspectorClient)


def client() -> InspectorClient:
    home = Home.from_environment()
    if (url := runner_url(home)) is None:
        raise RunnerUnreachable(f"No runner is up for {home.path}.")
    return _shared_client(url, home.token())


def redraw_on_change(shown: object, fetch: Callable[[], object], seconds: float) -> None:
    """Poll cheaply, and draw the page again only when `fetch` differs from what it shows."""

    def poll() -> None:
        try:
            changed = fetch() != shown
        except RollboardError:
            st.caption("The runner does not answer, so this page may be out of date. Trying again.")
            return
        if changed:
            st.rerun()

    _every(seconds, poll)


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
