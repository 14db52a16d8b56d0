"""What every part of a job works with."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.rollouts.runner import Arena
from rollboard.backend.training.jobs.reporter import Reporter


class Stopped(Exception):
    """Training ended early because it was asked to."""


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    sources: dict[str, str]
    folder: RunFolder
    arena: Arena
    reporter: Reporter
    home: Home
    train_scenarios: Sequence[Scenario]  # The task's, or the stored states made from them.
    resume_step: int = 0
    model_revision: str | None = None
