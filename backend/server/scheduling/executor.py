"""The interface between the supervisor and whatever runs jobs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import RunFolder
from rollboard.backend.server.scheduling.slots import Slot

WATCHDOG = "rollboard.backend.training.jobs.watchdog"


class ExecutorUnreachable(RollboardError):
    """The executor cannot be asked for now. Its jobs' state is unknown, and they are not lost."""


@dataclass(frozen=True)
class Launch:
    """One attempt of a run, as an executor sees it. The job's order is already in `folder`."""

    run_id: str
    attempt: int
    folder: RunFolder
    slot: Slot

    @property
    def has_begun(self) -> bool:
        """Whether this attempt's watchdog has started, and so created the event file."""
        return self.folder.events(self.attempt).exists()

    @property
    def recorded_cause(self) -> str | None:
        """How the job ended, if its watchdog recorded that."""
        with suppress(OSError):
            return self.folder.exit_reason(self.attempt).read_text() or None
        return None


@dataclass(frozen=True)
class JobExit:
    """Why a job is no longer running."""

    cause: str  # Becomes the run's error, if the job reported no result.
    should_retry: bool = False  # The job never began, through no fault of its own, so start it again.


class Executor(Protocol):
    """Starts, polls and kills jobs: `LocalExecutor` on this machine, `RayExecutor` on a cluster.

    An executor runs the `WATCHDOG` module with the run's id, and that starts the job. Results do not pass
    through the executor: the job reports them as events. It must keep nothing that matters only in memory,
    so that a new runner can take over the jobs of an old one.

    Any method may raise ExecutorUnreachable, and the supervisor then tries again on a later tick.
    tests/integration/test_executors.py holds every executor to this contract.
    """

    def start(self, launch: Launch) -> None:
        """Start the job without waiting for it. Raises OSError if it cannot run."""

    def poll(self, launch: Launch) -> JobExit | None:
        """Return None while the job runs or waits to, and otherwise why it ended.

        Once it has ended, none of its processes is left.
        """

    def kill(self, launch: Launch) -> None:
        """Kill all the job's processes. A graceful stop goes through a file in the run's folder instead."""
