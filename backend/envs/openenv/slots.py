"""The right to hold one of an endpoint's few sessions, shared by every process of a data folder."""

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
    """A slot is a file lock, so the system frees it however its holder ends. Closing it gives it back."""

    folder: Path
    capacity: int

    def try_take(self) -> TextIO | None:
        """Never ahead of someone who waits."""
        return None if self.is_wanted() else self._free_slot()

    def take(self, make_room: Callable[[], bool]) -> TextIO:
        """Waits its turn. `make_room` is called meanwhile: it says whether it freed a slot, or raises."""
        slot, place = self.try_take(), None
        with ExitStack() as waiting:
            while slot is None:
                if place is None and (place := locks.try_hold(self.folder / "wanted.lock")):
                    waiting.enter_context(place)
                if not (place and (slot := self._free_slot())) and not make_room():
                    time.sleep(_POLL_SECONDS)
        return slot

    def is_wanted(self) -> bool:
        return locks.holders_note(self.folder / "wanted.lock") is not None

    def in_use(self) -> bool:
        return any(locks.holders_note(path) is not None for path in self.folder.glob("*.lock"))

    def _free_slot(self) -> TextIO | None:
        self.folder.mkdir(parents=True, exist_ok=True)
        held = (locks.try_hold(self.folder / f"slot-{number}.lock") for number in range(self.capacity))
        return next(filter(None, held), None)


def known_capacity(folder: Path) -> int | None:
    """What the last probe of this endpoint found."""
    with suppress(OSError, ValueError):
        return int((folder / "capacity").read_text())
    return None


def remember_capacity(folder: Path, capacity: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "capacity").write_text(str(capacity))
