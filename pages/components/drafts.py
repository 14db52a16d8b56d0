"""Keeping what a user has typed into a page, through other pages and through a reload.

A reload begins a new session, so drafts live in the dashboard's memory, and the page's link names its own.
Whoever opens that link gets a copy. A draft must hold no secret.
"""

import copy
import secrets
import threading
from collections import OrderedDict
from typing import Any

import streamlit as st

MAX_DRAFTS = 200
_drafts = OrderedDict[tuple[str, str], dict[str, Any]]()
_lock = threading.Lock()


def draft(page: str) -> dict[str, Any]:
    """Return this page's draft, to read and to change. It is empty at first."""
    own: dict[str, tuple[str, dict[str, Any]]] = st.session_state.setdefault("drafts", {})
    with _lock:
        if page not in own:
            linked = _drafts.get((page, st.query_params.get("draft", "")), {})
            own[page] = secrets.token_hex(6), copy.deepcopy(linked)
        name, values = own[page]
        _drafts[page, name] = values
        _drafts.move_to_end((page, name))
        while len(_drafts) > MAX_DRAFTS:
            _drafts.popitem(last=False)
    return values


def link_draft(page: str) -> None:
    """Name the page's draft in its link, if it holds anything. Call it once in each draw."""
    if any(draft(page).values()) and st.query_params.get("draft") != (
        name := st.session_state["drafts"][page][0]
    ):
        st.query_params["draft"] = name
