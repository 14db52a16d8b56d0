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
    is_first_call = True

    @st.fragment(run_every=seconds)
    def poll() -> None:
        nonlocal is_first_call
        if is_first_call:
            is_first_call = False
            return
        try:
            changed = fetch() != shown
        except RollboardError:
            st.caption("The runner does not answer, so this page may be out of date. Trying again.")
            return
        if changed:
            st.rerun()

    poll()
