"""Limiting the sessions on an endpoint, across every process that shares a data folder."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rollboard.backend.core import locks

_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Slots:
    """A semaphore between processes, with one slot for each session that an endpoint allows.

    A slot is a file lock, so the system frees it however its holder ends. Close the file to release it.
    """

    folder: Path
    capacity: int

    def try_acquire(self) -> TextIO | None:
        """Return a free slot, or None if there is none or someone else is already waiting."""
        return None if self.has_waiter() else self._lock_free_slot()

    def acquire(self, make_room: Callable[[], bool]) -> TextIO:
        """Wait for a slot and return it.

        `make_room` is called meanwhile. It returns whether it freed a slot, or raises to end the wait.
        """
        slot, queue_lock = self.try_acquire(), None
        with ExitStack() as waiting:
            while slot is None:
                if queue_lock is None and (queue_lock := locks.try_acquire(self.folder / "wanted.lock")):
                    waiting.enter_context(queue_lock)
                if not (queue_lock and (slot := self._lock_free_slot())) and not make_room():
                    time.sleep(_POLL_SECONDS)
        return slot

    def has_waiter(self) -> bool:
        return locks.read_holder_note(self.folder / "wanted.lock") is not None

    def in_use(self) -> bool:
        """Return whether anyone holds a slot or waits for one."""
        return any(locks.read_holder_note(path) is not None for path in self.folder.glob("*.lock"))

    def _lock_free_slot(self) -> TextIO | None:
        self.folder.mkdir(parents=True, exist_ok=True)
        held = (locks.try_acquire(self.folder / f"slot-{number}.lock") for number in range(self.capacity))
        return next(filter(None, held), None)


def load_capacity(folder: Path) -> int | None:
    """Return the session capacity that the last probe of this endpoint found, if any."""
    with suppress(OSError, ValueError):
        return int((folder / "capacity").read_text())
    return None


def save_capacity(folder: Path, capacity: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "capacity").write_text(str(capacity))
