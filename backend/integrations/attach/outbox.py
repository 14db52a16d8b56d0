"""A folder in which a trainer's events wait until a runner has stored them."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from rollboard.backend.core import locks

_BATCH_BYTES = 4 * 2**20

# It is given a delivery, and answers with the number of events that the runner has.
Carry = Callable[[dict[str, Any]], int]


def append_event(file: Path, event: dict[str, Any]) -> None:
    line = json.dumps({"time": time.time(), "event": event}).encode() + b"\n"
    with file.open("ab", buffering=0) as written:
        size = written.tell()
        if written.write(line) < len(line):  # On a full disk, half a line would spoil the next one.
            written.truncate(size)
            raise OSError(f"the disk that holds {file} is full")


def whole_lines(file: Path, offset: int) -> list[bytes]:
    """A batch. A line that is still being written waits."""
    with file.open("rb") as events:
        events.seek(offset)
        return [line for line in events.readlines(_BATCH_BYTES) if line.endswith(b"\n")]


@dataclass(frozen=True)
class Outbox:
    """Its name is the key under which the runner knows its run."""

    path: Path

    @classmethod
    def create(cls, folder: Path, spec: dict[str, Any], url: str | None) -> tuple["Outbox", TextIO | None]:
        """With the lock that shows its trainer to be alive. It is seen only when it is whole and locked."""
        draft = cls(folder / f".{uuid.uuid4().hex}")
        draft.path.mkdir(mode=0o700, parents=True)
        lock = locks.try_hold(draft.path / "trainer.lock")
        (draft.path / "start.json").write_text(json.dumps({"spec": spec, "url": url}), encoding="ascii")
        draft.events.touch()
        return cls(draft.path.rename(folder / draft.path.name[1:])), lock

    @classmethod
    def bound_for(cls, folder: Path, url: str | None) -> Iterator["Outbox"]:
        """None stands for the runner of this data folder."""
        for outbox in map(cls, sorted(folder.glob("[!.]*"))):
            with suppress(OSError, ValueError, KeyError):
                if outbox.start["url"] != url:
                    continue
                yield outbox

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def start(self) -> dict[str, Any]:
        return dict(json.loads((self.path / "start.json").read_bytes()))

    @property
    def is_abandoned(self) -> bool:
        return locks.holders_note(self.path / "trainer.lock") is None

    def deliver(self, carry: Carry, even_if_empty: bool = False) -> None:
        """All that is new. Once its trainer has gone, the runner is told so and the folder is removed."""
        is_over = self.is_abandoned  # Looked at first: the events read next are then all that there will be.
        offset, count = self._delivered()
        while (lines := whole_lines(self.events, offset)) or is_over or even_if_empty:
            events = [line.decode(errors="replace") for line in lines]
            delivery = {
                "key": self.path.name,
                "spec": self.start["spec"],
                "first": count + 1,
                "events": events,
            }
            stored = carry(delivery | {"is_over": is_over and not lines})
            if not lines:
                break
            # A runner that lacks earlier events, as after a restore, is sent them all again.
            offset, count = (0, 0) if stored < count else (offset + sum(map(len, lines)), count + len(lines))
            self._note_delivered(offset, count)
            even_if_empty = False
        if is_over:
            shutil.rmtree(self.path, ignore_errors=True)

    def _delivered(self) -> tuple[int, int]:
        with suppress(OSError, ValueError):
            offset, count = map(int, (self.path / "delivered").read_text().split())
            return offset, count
        return 0, 0

    def _note_delivered(self, offset: int, count: int) -> None:
        draft = self.path / f"delivered.{os.getpid()}"
        draft.write_text(f"{offset} {count}")
        draft.replace(self.path / "delivered")
