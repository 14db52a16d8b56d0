"""What the API returns: plain types that pages and commands read."""

import json
import math
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, JsonValue, PlainSerializer

from rollboard.backend.config.outside_spec import AnySpec, Source
from rollboard.backend.config.rollouts import Mode
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Outcome, Split
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.group_filter import GroupFilter

Status = Literal[
    "queued", "starting", "running", "paused", "stopping", "succeeded", "failed", "stopped", "lost"
]
WITH_JOB: tuple[Status, ...] = ("starting", "running", "paused", "stopping")
UNFINISHED: tuple[Status, ...] = ("queued", *WITH_JOB)
RESUMABLE: tuple[Status, ...] = ("failed", "stopped", "lost")

MAX_COMPARED_RUNS = 20
MAX_LISTED_RUNS = 100_000
MAX_SEARCH_CHARACTERS = 500

Phase = Literal[
    "reading the task", "checking", "collecting states", "downloading", "warm start", "training", "evaluating"
]
DatasetUse = Literal["none", "optional", "required"]
Verdict = Literal["better", "worse", "unclear"]


def _strict_json(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


Interval = tuple[float, float]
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


class Parameter(BaseModel):
    default: bool | int | float | str
    help: str = ""
    choices: list[int | float | str] = []


class Script(BaseModel):
    """A file in the tasks folder that is run, and never imported."""

    name: str
    description: str = ""
    interpreter: list[str] = []  # Empty means the runner's own Python.
    gpus: int = 1
    parameters: dict[str, Parameter] = {}


class TasksFolder(BaseModel):
    path: str
    files: list[TaskFile]
    scripts: list[Script] = []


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
    step: int  # The first at which it shows.
    message: str
    advice: str = ""
    replies: GroupFilter | None = None  # Finds the episodes behind it.


class Relative(BaseModel):
    """One end of a clone or a branch. The checkpoint is the older run's."""

    run_id: str
    name: str
    relation: Literal["clone", "branch"]
    checkpoint: str | None = None
    step: int | None = None
    is_deleted: bool = False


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
    tags: list[str] = []
    note: str = ""
    archived: bool = False
    sweep: str | None = None
    source: Source = "rollboard"

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED


class Run(RunSummary):
    spec: AnySpec
    attempt: int
    provenance: JsonObject
    error: str | None
    pid: int | None
    alerts: list[Alert]
    notes: list[Alert] = []  # What has passed, or is no fault.
    preflight: Preflight | None = None
    outages: list[Outage] = []
    metric_names: list[str] = []
    has_training_episodes: bool = False
    cursor: str = ""  # Of its curves as they are now.
    resumes_from: int | None = None  # The step of its last whole checkpoint. None if it cannot be resumed.
    ancestors: list[Relative] = []  # Nearest first.
    children: list[Relative] = []

    @property
    def own_spec(self) -> RunSpec | None:
        """None where other code did the training."""
        return self.spec if isinstance(self.spec, RunSpec) else None


class ImportedRun(Run):
    is_new: bool  # Else the same data was imported before.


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
    cut_off: bool = False
    transcript: str = ""  # Hashes. Equal for episodes in which the policy read, wrote and earned the same.

    @property
    def opening(self) -> str:
        """Equal for episodes with one first prompt. Empty where no prompt is known."""
        return self.transcript.partition(" ")[0] if self.question else ""


def is_episode_number(text: str) -> bool:
    """Digits only, and few enough for SQLite's integers."""
    return text.isascii() and text.isdigit() and len(text) < 19


class Fork(BaseModel):
    episode: int
    parent: int
    turn: int  # The first that was played anew, from 1.
    policy: str


class StoredEpisode(EpisodeSummary):
    episode: Episode
    forked_from: Fork | None = None
    forks: list[Fork] = []


class Score(BaseModel):
    """`scored` counts episodes that have a reward, the `invalid` among them. Means are over those alone."""

    name: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    success_rate: float | None
    cases: int = 0  # Distinct ones among the scored.
    reward_interval: Interval | None = None
    success_interval: Interval | None = None
    columns: dict[str, float] = {}


class PolicyName(BaseModel):
    """As in `PolicyScore`."""

    name: str
    policy: str
    label: str


class PolicyScore(Score):
    run_id: str
    policy: str  # Its name within its run.
    ignores_seeds: bool = False  # Its run's server does.
    label: str  # For people: with its run's name where there are several.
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
    wins: int | None = None  # Cases in which b earned more. Unpaired cases have no wins.
    ties: int | None = None
    losses: int | None = None
    p_value: float | None = None  # Corrected for the number of pairs.
    success_p_value: float | None = None
    verdict: Verdict = "unclear"
    summary: str = ""
    explanation: str = ""


class Comparison(BaseModel):
    policies: list[PolicyScore]
    pairs: list[Pair]
    cautions: list[str] = []


class CaseChange(BaseModel):
    """One case as two policies played it."""

    a: EpisodeSummary
    b: EpisodeSummary
    delta: float

    @property
    def lost_success(self) -> bool:
        return bool(self.a.success) and self.b.success is False

    @property
    def is_regression(self) -> bool:
        return self.lost_success or self.delta < -1e-12


class RunDifferences(BaseModel):
    """Only what differs, with one value for each of `runs`."""

    runs: list[str]
    settings: dict[str, list[JsonValue]]
    versions: dict[str, list[JsonValue]]
    prompts: list[str | None]  # Empty if they agree.
    prompts_note: str
