"""A cache for all open pages, so that each response is fetched, and each chart built, once per change.

Every browser tab is a Streamlit session with its own thread in this one process. Without sharing, ten people
watching a run would do the same work ten times, on cores that may also be training. Entries do not expire
with time. Each holds a version, such as the store's version or a run's cursor, and is recomputed when a
caller passes a different one.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from rollboard.backend.client.internal import InspectorClient

T = TypeVar("T")
_MAX_ENTRIES = 200
_POLL_REUSE_SECONDS = 0.25


@dataclass
class _Entry:
    version: object = field(default_factory=object)
    value: Any = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=_MAX_ENTRIES)
def _get_entry(_key: Hashable) -> _Entry:
    return _Entry()


def get_or_compute(key: Hashable, version: object, compute: Callable[[], T]) -> T:
    """Return the value cached under `key`, calling `compute` first if `version` has changed.

    Callers with the same key wait for one computation. Every session gets the same object, so do not mutate
    it. The least recently used keys are dropped.
    """
    entry = _get_entry(key)
    with entry.lock:
        if entry.version != version:
            entry.value, entry.version = compute(), version
        value: T = entry.value
        return value


class StoreVersion:
    """The last seen version of the runner's store: a string that changes whenever the store does."""

    def __init__(self, client: InspectorClient) -> None:
        self._client, self._lock = client, threading.Lock()
        self._fetched_at, self.value = -math.inf, ""

    def refresh(self, is_poll: bool) -> None:
        """Fetch the version from the runner.

        A poll reuses another page's recent answer. Any other draw always asks, because after a click the page
        must show the click's effect.
        """
        with self._lock:
            now = time.monotonic()
            if not is_poll or now - self._fetched_at >= _POLL_REUSE_SECONDS:
                self.value, self._fetched_at = self._client.store_version(), now
