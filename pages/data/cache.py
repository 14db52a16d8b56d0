"""Work that all open pages share: each answer is fetched, and each chart built, once for each change."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from rollboard.backend.client.internal import InspectorClient

T = TypeVar("T")
_VALUES_KEPT = 200
_POLLS_SHARE_SECONDS = 0.25


@dataclass
class _Cell:
    version: object = field(default_factory=object)
    value: Any = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=_VALUES_KEPT)
def _cell(_key: Hashable) -> _Cell:
    return _Cell()


def kept(key: Hashable, version: object, make: Callable[[], T]) -> T:
    """What `make` gave for this key, until the version changes. All sessions hold it: never change it."""
    cell = _cell(key)
    with cell.lock:
        if cell.version != version:
            cell.value, cell.version = make(), version
        value: T = cell.value
        return value


class StoreVersion:
    """The runner's, as it was last seen."""

    def __init__(self, client: InspectorClient) -> None:
        self._client, self._lock = client, threading.Lock()
        self._asked_at, self.seen = -math.inf, ""

    def look(self, is_poll: bool) -> None:
        """A poll makes do with another's recent answer. After a click, a page must show what it did."""
        with self._lock:
            now = time.monotonic()
            if not is_poll or now - self._asked_at >= _POLLS_SHARE_SECONDS:
                self.seen, self._asked_at = self._client.store_version(), now
