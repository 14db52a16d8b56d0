"""What every part of a job works with."""

from dataclasses import dataclass

from rollboard.backend.home import RunFolder
from rollboard.backend.jobs.reporter import Reporter
from rollboard.backend.play import Arena
from rollboard.backend.spec import RunSpec


class Stopped(Exception):
    """Training ended early because it was asked to."""


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    sources: dict[str, str]
    folder: RunFolder
    arena: Arena
    reporter: Reporter
