"""The folder in which a trainer's events wait until a runner has stored them."""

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

# Hands one delivery to the runner, and returns how many of the run's events the runner has stored.
Send = Callable[[dict[str, Any]], int]


def append_event(file: Path, event: dict[str, Any]) -> None:
    """Append an event to a JSON Lines file, as a complete line or not at all."""
    line = json.dumps({"time": time.time(), "event": event}).encode() + b"\n"
    with file.open("ab", buffering=0) as written:
        size = written.tell()
        if written.write(line) < len(line):  # On a full disk, half a line would spoil the next one.
            written.truncate(size)
            raise OSError(f"the disk that holds {file} is full")


def read_complete_lines(file: Path, offset: int) -> list[bytes]:
    """Return the next batch of lines from a byte offset, without one that is still being written."""
    with file.open("rb") as events:
        events.seek(offset)
        return [line for line in events.readlines(_BATCH_BYTES) if line.endswith(b"\n")]


@dataclass(frozen=True)
class Outbox:
    """One run's queue of events on disk, which outlives the trainer and any outage of the runner.

    The folder's name is the key under which the runner knows the run. Events are numbered by their line, so
    sending them twice is harmless.
    """

    path: Path

    @classmethod
    def create(cls, folder: Path, spec: dict[str, Any], url: str | None) -> tuple["Outbox", TextIO | None]:
        """Create an outbox, and return it with the lock that shows its trainer to be alive.

        The folder stays hidden until it is complete and locked.
        """
        draft = cls(folder / f".{uuid.uuid4().hex}")
        draft.path.mkdir(mode=0o700, parents=True)
        lock = locks.try_acquire(draft.path / "trainer.lock")
        (draft.path / "start.json").write_text(json.dumps({"spec": spec, "url": url}), encoding="ascii")
        draft.events.touch()
        return cls(draft.path.rename(folder / draft.path.name[1:])), lock

    @classmethod
    def find_for_runner(cls, folder: Path, url: str | None) -> Iterator["Outbox"]:
        """Yield the outboxes for the runner at `url`. None means this data folder's own runner."""
        for outbox in map(cls, sorted(folder.glob("[!.]*"))):
            with suppress(OSError, ValueError, KeyError):
                if outbox.start["url"] == url:
                    yield outbox

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def start(self) -> dict[str, Any]:
        """The run's `spec`, and the `url` of its runner."""
        return dict(json.loads((self.path / "start.json").read_bytes()))

    @property
    def is_abandoned(self) -> bool:
        """Whether the trainer has released its lock, so that no more events will come."""
        return locks.read_holder_note(self.path / "trainer.lock") is None

    def deliver(self, send: Send, even_if_empty: bool = False) -> None:
        """Send all new events in batches. With `even_if_empty`, send a heartbeat if there are none.

        Once the trainer has gone, the runner is told so and the folder is removed.
        """
        is_over = self.is_abandoned  # Checked first, so that no event can follow those read next.
        offset, count = self._read_position()
        while (lines := read_complete_lines(self.events, offset)) or is_over or even_if_empty:
            events = [line.decode(errors="replace") for line in lines]
            delivery = {
                "key": self.path.name,
                "spec": self.start["spec"],
                "first": count + 1,
                "events": events,
            }
            stored = send(delivery | {"is_over": is_over and not lines})
            if not lines:
                break
            # A runner that lacks earlier events, as after a restore, is sent them all again.
            offset, count = (0, 0) if stored < count else (offset + sum(map(len, lines)), count + len(lines))
            self._save_position(offset, count)
            even_if_empty = False
        if is_over:
            shutil.rmtree(self.path, ignore_errors=True)

    def _read_position(self) -> tuple[int, int]:
        """Return the byte offset and the number of the events that were delivered."""
        with suppress(OSError, ValueError):
            offset, count = map(int, (self.path / "delivered").read_text().split())
            return offset, count
        return 0, 0

    def _save_position(self, offset: int, count: int) -> None:
        draft = self.path / f"delivered.{os.getpid()}"
        draft.write_text(f"{offset} {count}")
        draft.replace(self.path / "delivered")
