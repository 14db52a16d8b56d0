"""API types for the queue, the runner's machine, a run's labels, and sweeps."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, JsonValue, StringConstraints

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.schemas.runs import UNFINISHED, RunSummary, Status

MAX_NOTE_CHARACTERS = 10_000
MAX_TAGS = 32
MAX_TAG_CHARACTERS = 50

RankedBy = Literal["validation", "held_out"]


def _without_repeats(tags: list[str]) -> list[str]:
    return list(dict.fromkeys(tags))


Tags = Annotated[
    list[Annotated[Line, StringConstraints(max_length=MAX_TAG_CHARACTERS)]],
    Field(max_length=MAX_TAGS),
    AfterValidator(_without_repeats),
]


class Labels(Settings):
    """A change to a run's labels. A field that is left out stays as it is."""

    name: Line | None = None
    tags: Tags | None = None
    note: str | None = Field(None, max_length=MAX_NOTE_CHARACTERS)
    archived: bool | None = None


class BranchRequest(Settings):
    """Which checkpoint a new run starts from, and which settings it changes."""

    checkpoint: Line = "trained"
    changes: dict[str, Any] = Field({})


class QueuedRun(RunSummary):
    """A run that is waiting or running, with the hardware that it takes."""

    gpus: int  # How many it takes. At 0 it takes a CPU slot.
    slot: str | None  # In words, once it has one.
    has_started_before: bool


class Queue(BaseModel):
    """The runner's capacity, and the runs that use it or wait for it."""

    executor: Literal["local", "ray"]
    cpu_slots: int
    gpus: int
    jobs_per_gpu: int
    running: list[QueuedRun]
    waiting: list[QueuedRun]  # In the order in which they will be offered a slot.
    problem: str | None  # Why the queue is not moving.


class Gpu(BaseModel):
    index: int
    name: str
    percent: float | None
    memory_used: int | None
    memory_total: int | None


class Host(BaseModel):
    """The runner's machine. Sizes are in bytes, and the disk is the one that holds the runs' files."""

    name: str
    cores: int
    cpu_percent: float
    memory_used: int
    memory_total: int
    disk_free: int
    disk_total: int
    gpus: list[Gpu]


class Spread(BaseModel):
    """A score's mean, standard deviation and range over the `n` seeds that have one.

    `std` is None for a single seed.
    """

    n: int
    mean: float
    std: float | None
    low: float
    high: float


class SweepRun(BaseModel):
    """One run of a sweep, with its score on each split."""

    id: str
    name: str
    status: Status
    seed: int
    validation: float | None
    held_out: float | None
    unscored: int


class SweepCell(BaseModel):
    """One combination of a sweep's settings, with a run for each seed."""

    rank: int | None  # None until it has a score. Equal means share a rank.
    settings: dict[str, JsonValue]
    validation: Spread | None
    held_out: Spread | None
    runs: list[SweepRun]


class SweepSummary(BaseModel):
    """A sweep as it is listed. A sweep is a grid of settings, each run with several seeds."""

    id: str
    name: str
    seeds: list[int]
    statuses: dict[Status, int]  # How many of its runs have each.
    created_at: datetime

    @property
    def is_finished(self) -> bool:
        return not self.statuses.keys() & set(UNFINISHED)


class Sweep(SweepSummary):
    """A sweep with its cells ranked by score."""

    policy: str  # The one that is scored in each run.
    measure: Literal["success", "reward"]
    ranked_by: RankedBy
    cells: list[SweepCell]  # Best first.
    verdict: str
    cautions: list[str]
