"""Acting only once, however often a button is clicked."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import streamlit as st

T = TypeVar("T")
_SAME_CLICK_SECONDS = 3.0
_lock = threading.Lock()


@dataclass
class _Action:
    payload: str
    result: Future[Any] = field(default_factory=Future)
    done_at: float | None = None

    def stands_for(self, payload: str) -> bool:
        if self.done_at is not None and (
            self.result.exception() or time.monotonic() - self.done_at > _SAME_CLICK_SECONDS
        ):
            return False
        return self.payload == payload


def submit_once(payload: object, submit: Callable[[str], T]) -> T:
    """Return the result of `submit`, which is given an idempotency key.

    A second click begins a second draw while the first still waits. So if the same `payload` is being
    submitted, or has just been, its result is returned instead. `submit` must draw nothing.
    """
    with _lock:
        action: _Action | None = st.session_state.get("last-action")
        if is_new := action is None or not action.stands_for(repr(payload)):
            action = st.session_state["last-action"] = _Action(repr(payload))
    assert action is not None
    if is_new:
        try:
            action.result.set_result(submit(uuid.uuid4().hex))
        except BaseException as error:  # noqa: BLE001 - `result` raises it in each draw that waits.
            action.result.set_exception(error)
        action.done_at = time.monotonic()
    result: T = action.result.result()
    return result
