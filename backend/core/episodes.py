"""Scenarios, turns and episodes: what training, evaluation and replay all share."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12.

from rollboard.backend.core.text import valid_utf8

JsonObject = dict[str, JsonValue]

Split = Literal["train", "validation", "held_out", "inspector", "fork"]
# Why a reply ended. A reply stopped at a complete action has no end token, yet was not cut off.
FinishReason = Literal["end_token", "complete_action", "length"]
StopReason = Literal[
    "done",
    "turn_limit",
    "token_limit",
    "one_move",  # From a stored state.
    "invalid_action",
    "environment_error",
    "policy_error",
    "grader_error",
    "agent_error",
]
# `invalid` is the policy's fault and has a reward; `unscored` is not, and has none.
Outcome = Literal["scored", "invalid", "unscored"]


MAX_JSON_DEPTH = 64
# Players of turns that are not the policy's own.
SCRIPT, FALLBACK = "script", "fallback"


def require_storable(value: JsonObject) -> JsonObject:
    """Raises ValueError for JSON that could not be read back from inside an event."""
    level: list[JsonValue] = [value]
    for _ in range(MAX_JSON_DEPTH):
        containers = [each for each in level if isinstance(each, dict | list)]
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return value
    raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")


def require_sendable(value: JsonObject) -> JsonObject:
    """Also refuses NaN, which is not JSON, and lone surrogates, which break a server's reply."""
    try:
        json.dumps(require_storable(value), allow_nan=False, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not text") from None
    return value


class Message(TypedDict):
    role: str
    content: str


class Scenario(BaseModel):
    """One case to play. Cases of one kind share a name and differ by seed."""

    model_config = ConfigDict(frozen=True)

    name: str
    seed: int = Field(gt=-(2**63), lt=2**63)  # SQLite's range.
    reset_arguments: JsonObject = {}
    reference: JsonObject = {}  # For graders, such as the right answer. It reaches no prompt and no server.
    # A stored state: the replies that lead to it, and a hash of what they led to.
    prefix: list[str] = []
    state_hash: str | None = None

    @property
    def key(self) -> str:
        """A hash of the content, which pairs episodes across policies and runs."""
        # Defaults are left out so that a field added later keeps the stored keys valid.
        content = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


class Reply(BaseModel):
    text: str
    finish_reason: FinishReason = "complete_action"
    # The exact ids that the model read and sampled. Training uses them; the store does not keep them.
    prompt_ids: list[int] = Field(default_factory=list, exclude=True)
    token_ids: list[int] = Field(default_factory=list, exclude=True)


class Turn(BaseModel):
    prompt: list[Message]
    reply: Reply
    action: JsonObject | None = None
    invalid_reason: str | None = None
    observation: JsonObject | None = None
    reward: float | None = None
    latency_seconds: float | None = None
    player: str | None = None  # Where it is not the episode's policy.
    # Where rewards are discounted, each call has its own.
    discounted_reward: float | None = None
    advantage: float | None = None


class Episode(BaseModel):
    scenario: Scenario
    first_observation: JsonObject | None = None
    turns: list[Turn] = []
    stop_reason: StopReason | None = None
    error: str | None = None
    rewards: dict[str, float] = {}
    success: bool | None = None
    columns: dict[str, float] = {}  # What the task counts, such as bookings. No part of the reward.

    @property
    def answered(self) -> list[Turn]:
        """The turns that the environment accepted."""
        return [turn for turn in self.turns if turn.observation is not None]

    @property
    def own_turns(self) -> list[Turn]:
        """Without the script's that led to a stored state."""
        return self.turns[len(self.scenario.prefix) :]

    @property
    def last_fork_turn(self) -> int:
        """One past its end if it could have gone on."""
        has_ended = self.stop_reason in ("done", "turn_limit", "invalid_action", "grader_error")
        is_unanswered = bool(self.turns) and self.turns[-1].observation is None
        return max(1, len(self.turns) + (not has_ended and not is_unanswered))

    def leave_unscored(self, reason: StopReason, cause: str) -> None:
        self.stop_reason, self.error = reason, valid_utf8(cause)
        self.rewards, self.success, self.columns = {}, None, {}

    @property
    def observation(self) -> JsonObject:
        """The newest thing that the environment said."""
        seen = [self.first_observation, *(turn.observation for turn in self.turns)]
        return next((each for each in reversed(seen) if each is not None), {})

    @property
    def outcome(self) -> Outcome:
        if self.error is not None:
            return "unscored"
        return "invalid" if any(turn.invalid_reason for turn in self.turns) else "scored"

    @property
    def reward(self) -> float | None:
        return None if self.outcome == "unscored" else sum(self.rewards.values())


def success_rate(successes: Iterable[bool | None]) -> float | None:
    """None stands for an unscored episode, or a task that defines no success. Neither is a failure."""
    judged = [each for each in successes if each is not None]
    return sum(judged) / len(judged) if judged else None


def column_means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each over the episodes that have it."""
    values = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}
