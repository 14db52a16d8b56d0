"""What the API says about an endpoint: plain types that pages and commands read."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, computed_field

from rollboard.backend.core.episodes import JsonObject

# `error` stops any run, `eval_only` stops training, and a `note` is no reason to distrust a result.
Severity = Literal["error", "eval_only", "warning", "note"]


class Tool(BaseModel):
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


class Finding(BaseModel):
    code: str
    severity: Severity
    message: str


class Latency(BaseModel):
    median_seconds: float
    max_seconds: float
    requests: int
    errors: int


class Baseline(BaseModel):
    """How a kind of action fares with no model behind it."""

    name: str
    example: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    best_reward: float | None


class RewardHabits(BaseModel):
    """When the server sends a number. It decides whether a null is normal or a failed grader."""

    pays: bool = False
    pays_at_end: bool = True
    pays_each_step: bool = False


class Preflight(BaseModel):
    """None means that the checks could not tell."""

    description: Description
    checked_at: datetime
    seconds: float = 0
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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.obstacles("eval")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def can_train(self) -> bool:
        return not self.obstacles("train")

    @property
    def ignores_seeds(self) -> bool:
        """One seed gives different cases, so two policies never play the same ones."""
        return self.replayable is False and self.seed_picks_case is False

    @property
    def is_conclusive(self) -> bool:
        return not any(each.code in ("busy", "incomplete", "cap_not_probed") for each in self.findings)

    def obstacles(self, kind: Literal["train", "eval"]) -> str:
        """Why a run of that kind cannot start; empty if it can."""
        stopping = ("error", "eval_only") if kind == "train" else ("error",)
        return "\n".join(
            f"{each.code}: {each.message}" for each in self.findings if each.severity in stopping
        )


class Outage(BaseModel):
    number: int
    step: int  # The training step, or an evaluation's batch, that it held up.
    cause: str
    state: Literal["waiting", "recovered", "abandoned"]
    started_at: datetime
    waits_until: datetime
    ended_at: datetime | None = None
