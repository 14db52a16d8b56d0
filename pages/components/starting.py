"""Submitting a run or a sweep only once, however often its button is clicked."""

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
    payload: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    answered_at: float | None = None


def submit_once(payload: object, submit: Callable[[str], T]) -> T:
    """Call `submit` with an idempotency key, so that a double click starts only one thing.

    The previous key is reused if the same `payload` is still being submitted, or has just been.
    """
    last: _Request | None = st.session_state.get("last-start")
    is_recent = last and (
        last.answered_at is None or time.monotonic() - last.answered_at < _SAME_CLICK_SECONDS
    )
    request = last if last and is_recent and last.payload == repr(payload) else _Request(repr(payload))
    st.session_state["last-start"] = request
    try:
        return submit(request.key)
    finally:
        request.answered_at = time.monotonic()
