"""What the supervisor needs of whatever runs jobs. test_executors.py holds each one to it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import RunFolder
from rollboard.backend.server.scheduling.slots import Slot

WATCHDOG = "rollboard.backend.training.jobs.watchdog"


class ExecutorUnreachable(RollboardError):
    """Nothing is known of its jobs for now. They are not lost."""


@dataclass(frozen=True)
class Launch:
    """One attempt of a run. Its order is in its folder."""

    run_id: str
    attempt: int
    folder: RunFolder
    slot: Slot

    @property
    def has_begun(self) -> bool:
        return self.folder.events(self.attempt).exists()

    @property
    def noted_ending(self) -> str | None:
        with suppress(OSError):
            return self.folder.ending(self.attempt).read_text() or None
        return None


@dataclass(frozen=True)
class Ending:
    cause: str  # For a job that reported no result.
    can_start: bool = False  # It never began, through no fault of its own.


class Executor(Protocol):
    """It keeps nothing that matters in memory, so a new runner takes over the jobs of an old one."""

    def start(self, launch: Launch) -> None:
        """Raises OSError if the job cannot run."""

    def ending(self, launch: Launch) -> Ending | None:
        """None while the job lives or waits. Otherwise none of its processes is left."""

    def kill(self, launch: Launch) -> None: ...
