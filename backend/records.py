"""What the API returns: plain types that pages and commands read."""

import json
import math
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer

from rollboard.backend.endpoint_records import Outage, Preflight
from rollboard.backend.episodes import Episode, JsonObject, Outcome, Split
from rollboard.backend.rollout_settings import Mode
from rollboard.backend.spec import RunSpec

Status = Literal[
    "queued", "starting", "running", "paused", "stopping", "succeeded", "failed", "stopped", "lost"
]
WITH_JOB: tuple[Status, ...] = ("starting", "running", "paused", "stopping")
UNFINISHED: tuple[Status, ...] = ("queued", *WITH_JOB)

Phase = Literal[
    "reading the task", "checking", "collecting states", "downloading", "warm start", "training", "evaluating"
]
DatasetUse = Literal["none", "optional", "required"]
Verdict = Literal["better", "worse", "unclear"]


def _strict_json(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


# Strict JSON has no NaN or infinity, so they travel as "NaN", "Infinity" and "-Infinity".
Number = Annotated[float, PlainSerializer(_strict_json, when_used="json")]
Metrics = dict[str, list[tuple[int, Number]]]


class TaskInfo(BaseModel):
    name: str
    description: str
    scenarios: dict[Split, int]
    has_expert: bool
    presets: dict[str, dict[str, Any]]
    has_random: bool = True
    modes: list[Mode] = ["episodes", "states"]
    takes_endpoint: bool = True
    dataset: DatasetUse = "none"
    overlap: int = 0  # Validation and held-out cases that are also training cases.


class TaskFile(BaseModel):
    """A Python file in the tasks folder."""

    name: str
    is_loading: bool = False
    problem: str | None = None
    tasks: list[TaskInfo] = []
    policies: list[str] = []


class TasksFolder(BaseModel):
    path: str
    files: list[TaskFile]


class Progress(BaseModel):
    """Within the phase. A total of 0 means that its size is not known."""

    phase: Phase
    detail: str
    done: int = 0
    total: int = 0
    seconds_left: float | None = None


class Checkpoint(BaseModel):
    name: str
    step: int
    path: str


class Alert(BaseModel):
    code: str
    step: int
    message: str


class RunSummary(BaseModel):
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

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED


class Run(RunSummary):
    spec: RunSpec
    attempt: int
    provenance: JsonObject
    error: str | None
    pid: int | None
    alerts: list[Alert]
    preflight: Preflight | None = None
    outages: list[Outage] = []


class EpisodeSummary(BaseModel):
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


def is_episode_number(text: str) -> bool:
    """Digits only, and few enough for SQLite's integers."""
    return text.isascii() and text.isdigit() and len(text) < 19


class StoredEpisode(EpisodeSummary):
    episode: Episode


class Score(BaseModel):
    """`scored` counts episodes that have a reward, the `invalid` among them. Means are over those alone."""

    name: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    success_rate: float | None
    columns: dict[str, float] = {}


class PolicyScore(Score):
    run_id: str
    policy: str  # Its name within its run.
    scenarios: list[Score]


class Pair(BaseModel):
    """b minus a, over the `n` cases that both have a reward for."""

    a: str
    b: str
    n: int
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    success_delta: float | None = None
    success_ci_low: float | None = None
    success_ci_high: float | None = None
    paired: bool = True  # False where a seed does not pick the case. `n` is then the smaller count.
    verdict: Verdict = "unclear"


class Comparison(BaseModel):
    policies: list[PolicyScore]
    pairs: list[Pair]
