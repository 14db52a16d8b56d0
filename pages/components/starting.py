"""Starting something once, however often its button is clicked."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import streamlit as st

T = TypeVar("T")
_SAME_CLICK_SECONDS = 3.0


@dataclass
class _Request:
    what: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    answered_at: float | None = None


def once(what: object, submit: Callable[[str], T]) -> T:
    """`submit` gets a key, which is the last one if the same is still being started or has just been."""
    last: _Request | None = st.session_state.get("last-start")
    is_recent = last and (
        last.answered_at is None or time.monotonic() - last.answered_at < _SAME_CLICK_SECONDS
    )
    request = last if last and is_recent and last.what == repr(what) else _Request(repr(what))
    st.session_state["last-start"] = request
    try:
        return submit(request.key)
    finally:
        request.answered_at = time.monotonic()
