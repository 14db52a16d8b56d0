"""The right to hold one of an endpoint's few sessions."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class SessionSlots(Protocol):
    """Every connection to an endpoint is made inside `take()`."""

    @property
    def capacity(self) -> int: ...

    def take(self) -> AbstractContextManager[None]: ...


class ProcessSlots:
    """Slots counted within this process."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = threading.BoundedSemaphore(capacity)

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._free:
            yield
