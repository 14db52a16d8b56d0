"""API types for tasks, runs, episodes and comparisons.

The runner returns them, `Client` parses them, and pages and commands read them. Most class and field names
are public: tests/public_surface.txt pins them.
"""

import json
import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, JsonValue, PlainSerializer

from rollboard.backend.config.outside_spec import AnySpec, Source
from rollboard.backend.config.rollouts import Mode
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Outcome, Split
from rollboard.backend.core.packing import UnpackedEpisode
from rollboard.backend.schemas.datasets import DatasetPreview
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
    """What a task offers and needs, for code that may not import the task itself."""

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
    has_legal_replies: bool = False
    has_state_prompt: bool = False
    max_turns: int = 1
    cases_by_scenario: dict[str, dict[Split, int]] = {}
    dataset_preview: DatasetPreview | None = None  # Once a dataset has been read.


class TaskFile(BaseModel):
    """A Python file in the tasks folder, with the tasks and policies that it defines."""

    name: str
    is_loading: bool = False
    problem: str | None = None
    tasks: list[TaskInfo] = []
    policies: list[str] = []
    functions: list[str] = []  # Any that a URL task could name.


class Parameter(BaseModel):
    """A setting that a user's script declares."""

    default: bool | int | float | str
    help: str = ""
    choices: list[int | float | str] = []


class Script(BaseModel):
    """A user's training script in the tasks folder. It is run, and never imported."""

    name: str
    description: str = ""
    interpreter: list[str] = []  # Empty means the runner's own Python.
    gpus: int = 1
    parameters: dict[str, Parameter] = {}


class TasksFolder(BaseModel):
    """The contents of the folder that holds users' own tasks and scripts."""

    path: str
    files: list[TaskFile]
    scripts: list[Script] = []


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


class Score(BaseModel):
    """A policy's results on a set of episodes, with 95% intervals.

    `scored` counts the episodes that have a reward, including the `invalid` ones. Means are over those alone.
    A case's samples are averaged first, so intervals count cases.

    `pass_at_k` is the chance that at least one of k samples succeeds, for k of 1, the powers of two below
    `samples`, and `samples`. Each is over the `pass_at_k_cases` that have k samples with a verdict, and is
    None if there are none. It is empty if success was never judged.
    """

    name: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    success_rate: float | None
    cases: int = 0  # Distinct cases among the scored episodes.
    reward_interval: Interval | None = None
    success_interval: Interval | None = None
    columns: dict[str, float] = {}
    samples: int = 1  # The most episodes of one scenario, scored or not.
    pass_at_k: dict[str, float | None] = {}
    pass_at_k_intervals: dict[str, Interval | None] = {}
    pass_at_k_cases: dict[str, int] = {}


class PolicyName(BaseModel):
    """The names of a policy in a comparison, without its scores. The fields are as in `PolicyScore`."""

    name: str
    policy: str
    label: str


class PolicyScore(Score):
    """A policy's score overall and on each scenario. `name` is unique within its comparison."""

    run_id: str
    policy: str  # Its name within its run.
    ignores_seeds: bool = False  # Its run's server gives different cases for one seed.
    label: str  # For people: with its run's name where there are several.
    temperature: float | None = None  # 0 is greedy. None for a script, a function or an imported table.
    constrained: bool = False  # It is a model, and could give only the task's legal replies.
    scenarios: list[Score]


def mixes_decoding(*temperatures: float | None) -> bool:
    """Return whether one policy is greedy and another sampled. Such a pair is never tested."""
    return 0 in temperatures and any(temperatures)


class Pair(BaseModel):
    """How policy `b` differs from policy `a`, over the `n` cases that both have a reward for.

    Every difference is b minus a, so a positive `delta` means that b earned more. `delta`, `ci_low` and
    `ci_high` are the mean difference in reward and its 95% interval; the `success_` fields say the same of
    the success rate. They are None where they cannot be computed, and `n` is 0 if the two cannot be compared
    at all.

    `verdict` is about b's reward, and is "unclear" unless `p_value` is below 0.05. The intervals are not
    corrected for the number of pairs, so one may leave out 0 with no verdict. `summary` and `explanation` say
    all this in words.

    `detectable_gain` is the smallest gain in success that this many paired cases would detect with 80% power
    at the 5% level, for this pair alone. It is None if they are unpaired, are not judged for success, or are
    too few for any gain.
    """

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
    success_changes: int | None = None  # Paired cases whose success differs.
    detectable_gain: float | None = None
    verdict: Verdict = "unclear"
    summary: str = ""
    explanation: str = ""
    # For headline pairs: a sentence on each scenario in which the later policy is clearly worse.
    worse_scenarios: list[str] = []


class Comparison(BaseModel):
    """The answer to "did it work?": policies' scores on held-out cases, and their differences.

    `policies` has a score for each policy, and `pairs` a test for every two of them, which refers to them by
    `name`. `cautions` lists reasons to doubt the result, such as unscored episodes or runs with different
    settings.
    """

    policies: list[PolicyScore]
    pairs: list[Pair]
    cautions: list[str] = []


class CaseChange(BaseModel):
    """One case as two policies played it.

    `delta` and `success_delta` are b's mean over its samples minus a's. `a` is a's best episode and `b` is
    b's worst, while `a_result` and `b_result` sum up all of each one's in words.
    """

    a: EpisodeSummary
    b: EpisodeSummary
    delta: float
    success_delta: float | None = None
    a_result: str = ""
    b_result: str = ""

    @property
    def lost_success(self) -> bool:
        return (self.success_delta or 0) < 0

    @property
    def is_regression(self) -> bool:
        return self.lost_success or self.delta < -1e-12


class RunDifferences(BaseModel):
    """The settings, versions and prompts in which runs differ, each with one value for each of `runs`."""

    runs: list[str]
    settings: dict[str, list[JsonValue]]
    versions: dict[str, list[JsonValue]]
    prompts: list[str | None]  # Empty if they agree.
    prompts_note: str
