"""What the API says about an environment server: its description, its preflight and its outages."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, computed_field

from rollboard.backend.core.episodes import JsonObject

# `error` stops any run, `eval_only` stops training, and a `note` is no reason to distrust a result.
Severity = Literal["error", "eval_only", "warning", "note"]


class Tool(BaseModel):
    """A tool that a server offers, with the JSON Schema of its arguments."""

    name: str
    description: str | None = None
    input_schema: JsonObject = {}


class Description(BaseModel):
    """What a server says about itself. Any part may be missing."""

    url: str
    health: str | None = None
    metadata: JsonObject = {}
    schemas: dict[str, JsonObject] = {}
    tools: list[Tool] = []
    splits: list[str] = []
    first_observation: JsonObject | None = None
    example: str | None = None  # A reply that the server accepted in the preflight.


class Finding(BaseModel):
    """One thing that the preflight noticed. `code` is stable, and `message` is for people."""

    code: str
    severity: Severity
    message: str


class Choice(BaseModel):
    """Settings that were chosen for a URL task from what the preflight saw, by dotted name, and why."""

    topic: str
    settings: JsonObject
    reason: str


class Latency(BaseModel):
    median_seconds: float
    max_seconds: float
    requests: int
    errors: int


class Baseline(BaseModel):
    """The rewards that one kind of action earns with no model behind it."""

    name: str
    example: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    best_reward: float | None


class RewardHabits(BaseModel):
    """A server's reward profile: when it sends a number as the reward.

    It decides whether a null reward is normal or means that a grader failed.
    """

    pays: bool = False
    pays_at_end: bool = True
    pays_each_step: bool = False


class Preflight(BaseModel):
    """The result of testing a server the way a run will use it.

    A field is None where the checks could not tell. `ok` says whether any run can start, and `can_train`
    whether a training run can.
    """

    description: Description
    checked_at: datetime
    seconds: float = 0
    has_server: bool = True  # False for a task that plays in its own environment.
    latency: Latency | None = None
    max_sessions: int | None = None
    sessions_opened: int = 0
    replayable: bool | None = None
    replayable_when_reused: bool | None = None
    seed_picks_case: bool | None = None
    cases_recur: bool | None = None  # Whether resetting again finds a case, where the seed does not.
    rewards: RewardHabits = RewardHabits()
    baselines: list[Baseline] = []
    findings: list[Finding] = []
    choices: list[Choice] = []  # For the settings that a URL task's user left out.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.blocking_findings("eval")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def can_train(self) -> bool:
        return not self.blocking_findings("train")

    @property
    def ignores_seeds(self) -> bool:
        """Whether one seed gives different cases, so that two policies never play the same ones."""
        return self.replayable is False and self.seed_picks_case is False

    @property
    def is_conclusive(self) -> bool:
        """Whether the checks ran in full: the server was not busy, and its session limit was probed."""
        return not any(each.code in ("busy", "incomplete", "cap_not_probed") for each in self.findings)

    def blocking_findings(self, kind: Literal["train", "eval"]) -> str:
        """Return the findings that stop a run of that kind, one a line. Empty if it can start."""
        blocking = ("error", "eval_only") if kind == "train" else ("error",)
        return "\n".join(
            f"{each.code}: {each.message}" for each in self.findings if each.severity in blocking
        )


class Outage(BaseModel):
    """A period in which a run's server was down. The run is paused while it waits."""

    number: int
    step: int  # The training step, or an evaluation's batch, that it held up.
    cause: str
    state: Literal["waiting", "recovered", "abandoned"]
    started_at: datetime
    waits_until: datetime
    ended_at: datetime | None = None
