"""The context that every part of a job works with, and the ways in which a job ends early."""

import errno
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core import checkpoints, files
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.secrets import redact_secrets
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.jobs.reporter import Reporter

MAX_UNSCORED_STEPS = 3  # In a row, before training fails.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


class Stopped(Exception):
    """Training ended early because it was asked to."""


class CasesChanged(RollboardError):
    """A run cannot resume, since its task's cases are not those that it began with."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"The task's cases have changed since step {step}, so this would not be the same run. "
            "Put them back, or go on from a checkpoint with `rollboard branch`."
        )


@dataclass(frozen=True)
class Job:
    """One attempt at a run, inside its process: what to do, where to play, and where to report."""

    spec: RunSpec
    sources: dict[str, str]  # Where each model that the spec names is found.
    folder: RunFolder
    rollout_runner: RolloutRunner
    reporter: Reporter
    home: Home
    train_scenarios: Sequence[Scenario]  # The task's, or the stored states made from them.
    resume_step: int = 0
    model_revision: str | None = None
    state_visits: Sequence[int] | None = None  # How often play met each of the stored states.

    def discard_later_checkpoints(self) -> None:
        """Delete the checkpoints after the step that this attempt resumes from. They were cut short."""
        for folder in self.folder.checkpoints.glob("checkpoint-*"):
            if (checkpoints.parse_step(folder.name) or 0) > self.resume_step:
                shutil.rmtree(folder)


def describe_failure(error: Exception, folder: Path) -> str:
    """Say why a job failed and what to do, in text that is safe to store."""
    text = str(error) if isinstance(error, RollboardError) else f"{type(error).__name__}: {error}"
    if files.is_disk_full(folder) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        text = f"{files.DISK_IS_FULL}\n{text}"
    elif isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        where = "The GPU" if "CUDA" in text or "CUBLAS" in text else "The machine"
        text = (
            f"{where} ran out of memory. Clone the run with a lower compute.batch_tokens, with "
            f"compute.activation_checkpointing or with a smaller model.\n{text}"
        )
    return valid_utf8(redact_secrets(text))
