"""API types for runs and their episodes.

The runner returns them, `Client` parses them, and pages and commands read them. Most class and field names
are public: tests/public_surface.txt pins them.
"""

import json
import math
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, PlainSerializer

from rollboard.backend.config.outside_spec import AnySpec, Source
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Outcome, Split
from rollboard.backend.core.packing import UnpackedEpisode
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.group_filter import GroupFilter

Status = Literal[
    "queued", "starting", "running", "paused", "stopping", "succeeded", "failed", "stopped", "lost"
]
WITH_JOB: tuple[Status, ...] = ("starting", "running", "paused", "stopping")
UNFINISHED: tuple[Status, ...] = ("queued", *WITH_JOB)
RESUMABLE: tuple[Status, ...] = ("failed", "stopped", "lost")

MAX_LISTED_RUNS = 100_000
MAX_SEARCH_CHARACTERS = 500

Phase = Literal[
    "reading the task", "checking", "collecting states", "downloading", "warm start", "training", "evaluating"
]


def _strict_json(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


# Strict JSON has no NaN or infinity, so they travel as "NaN", "Infinity" and "-Infinity".
Number = Annotated[float, PlainSerializer(_strict_json, when_used="json")]
Metrics = dict[str, list[tuple[int, Number]]]


class Progress(BaseModel):
    """How far a job is within its current phase. A `total` of 0 means that the size is not known."""

    phase: Phase
    detail: str
    done: int = 0
    total: int = 0
    seconds_left: float | None = None


class Checkpoint(BaseModel):
    """Saved weights. `path` is relative to the run's folder."""

    name: str
    step: int
    path: str


class Alert(BaseModel):
    """A warning about a run. `code` is stable; `message` and `advice` are for people."""

    code: str
    step: int  # The first step at which it shows.
    message: str
    advice: str = ""
    replies: GroupFilter | None = None  # Finds the episodes behind it.


class Relative(BaseModel):
    """A link in a run's lineage: the run at the other end of a clone or a branch.

    `checkpoint` and `step` are the older run's.
    """

    run_id: str
    name: str
    relation: Literal["clone", "branch"]
    checkpoint: str | None = None
    step: int | None = None
    is_deleted: bool = False


class RunSummary(BaseModel):
    """A run as it is listed. `Run` adds the spec, alerts and other details."""

    id: str
    name: str
    status: Status
    kind: Literal["train", "eval"]
    task: str
    model: str
    progress: Progress | None
    step: int
    reward_sparkline: list[float]
    held_out_episodes: int
    checkpoints: list[Checkpoint]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    tags: list[str] = []
    note: str = ""
    archived: bool = False
    sweep: str | None = None
    source: Source = "rollboard"

    @property
    def is_finished(self) -> bool:
        """Whether the run has ended: succeeded, failed, stopped or lost."""
        return self.status not in UNFINISHED


class Run(RunSummary):
    """One training or evaluation run, as it was when it was fetched.

    A run is `queued`, then has a job (`starting`, `running`, `paused` in an outage, `stopping`), and ends as
    `succeeded`, `failed`, `stopped` or `lost`. Resuming one that did not succeed begins a new `attempt`. Call
    `Client.run` again to see a change.

    `spec` holds every setting, and `provenance` what the job found, such as versions and the device. `alerts`
    are reasons to distrust the run. `source` says whether Rollboard or other code did the training. Metrics
    and episodes are fetched separately.
    """

    spec: AnySpec
    attempt: int
    provenance: JsonObject
    error: str | None
    pid: int | None
    alerts: list[Alert]
    notes: list[Alert] = []  # Conditions that have ended, and remarks that are not faults.
    preflight: Preflight | None = None
    outages: list[Outage] = []
    metric_names: list[str] = []
    has_training_episodes: bool = False
    cursor: str = ""  # Marks its newest metrics, as `RunCurves.cursor` does.
    resumes_from: int | None = None  # The step of its last complete checkpoint; None if not resumable.
    ancestors: list[Relative] = []  # Nearest first.
    children: list[Relative] = []

    @property
    def seconds(self) -> float | None:
        """How long it has run for, over all its attempts. None if it never began."""
        earlier = self.provenance.get("seconds_in_earlier_attempts")
        before = earlier if isinstance(earlier, int | float) else 0
        if self.started_at is None:
            return before or None
        return before + ((self.finished_at or datetime.now(UTC)) - self.started_at).total_seconds()

    @property
    def own_spec(self) -> RunSpec | None:
        """The spec if Rollboard ran it, or None for an imported, attached or script run."""
        return self.spec if isinstance(self.spec, RunSpec) else None


class ImportedRun(Run):
    """A run as `Client.import_runs` returns it."""

    is_new: bool  # False if the same data or file was imported before.
    is_corrected: bool = False  # True if that run now holds the file as read with other columns.


class EpisodeSummary(BaseModel):
    """A stored episode without its turns. `reward` is None if it is unscored."""

    id: int
    run_id: str
    split: Split
    policy: str
    step: int
    group: int | None
    scenario: str
    scenario_key: str
    seed: int
    outcome: Outcome
    reward: float | None
    rewards: dict[str, float]
    advantage: float | None
    success: bool | None
    columns: dict[str, float] = {}
    question: str  # The start of the first prompt's last message.
    reply: str  # The start of the last reply.
    cut_off: bool = False
    transcript: str = ""  # Hashes. Equal for episodes in which the policy read, wrote and earned the same.

    @property
    def opening(self) -> str:
        """The hash of the episode's first prompt, or "" if no prompt is known."""
        return self.transcript.partition(" ")[0] if self.question else ""


def is_episode_number(text: str) -> bool:
    """Return whether the text is an episode's id: digits only, and few enough for SQLite's integers."""
    return text.isascii() and text.isdigit() and len(text) < 19


class Fork(BaseModel):
    """The link from a forked episode to its parent."""

    episode: int
    parent: int
    turn: int  # The first turn that was played anew, from 1.
    policy: str


class StoredEpisode(EpisodeSummary):
    """A stored episode with all its turns, and its forks."""

    episode: UnpackedEpisode
    forked_from: Fork | None = None
    forks: list[Fork] = []
