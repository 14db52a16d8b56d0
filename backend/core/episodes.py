"""Scenarios, replies, turns and episodes: the types that training, evaluation and replay all share.

A policy plays a `Scenario`. Each `Reply` that it gives makes one `Turn`, and the turns make an `Episode`.
Every episode has one of three outcomes, which are never mixed:

- scored: it was played and graded. That says nothing about success.
- invalid: a reply was not a legal action. That is the policy's fault, so the episode is graded and trained
  on.
- unscored: the network, a server or a grader failed. That is not the policy's fault, so the episode has no
  reward (not even 0), and counts as neither a success nor a failure.
"""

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
    "one_move",  # A single turn was played from a stored state.
    "invalid_action",
    "environment_error",
    "policy_error",
    "grader_error",
    "agent_error",
]
# Defined in the module's docstring.
Outcome = Literal["scored", "invalid", "unscored"]

MAX_JSON_DEPTH = 64
MAX_NOTES, MAX_NOTE_CHARACTERS = 32, 4000
FORCED = b""  # In `Reply.token_masks`.
# Values of `Turn.player`: the script that leads to a stored state, and the fallback after an invalid action.
SCRIPT, FALLBACK = "script", "fallback"
EXPLORATION, EXPERT = "exploration", "expert"  # Likewise, for turns of training that were not the model's.


def require_storable(value: JsonObject) -> JsonObject:
    """Return `value`, or raise ValueError if it is nested too deeply to be read back from an event."""
    level: list[JsonValue] = [value]
    for _ in range(MAX_JSON_DEPTH):
        containers = [each for each in level if isinstance(each, dict | list)]
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return value
    raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")


def require_sendable(value: JsonObject) -> JsonObject:
    """Return `value`, or raise ValueError if it cannot be both stored and sent to a server.

    Beyond `require_storable`, it refuses NaN, which is not JSON, and lone surrogates, which break a server's
    reply.
    """
    try:
        json.dumps(require_storable(value), allow_nan=False, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not text") from None
    return value


class Message(TypedDict):
    """One message of a chat prompt."""

    role: str
    content: str


class Scenario(BaseModel):
    """One case to play: the counterpart of a dataset row, or of the arguments to Gymnasium's `reset`.

    A task lists its scenarios for each split, and a GRPO group is several rollouts of one scenario. Cases of
    one kind share a name and differ by seed.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    seed: int = Field(gt=-(2**63), lt=2**63)  # SQLite's range.
    reset_arguments: JsonObject = {}
    reference: JsonObject = {}  # For graders, such as the right answer. It reaches no prompt and no server.
    # To start mid-episode from a stored state: the replies that lead to it, and a hash of their observations.
    prefix: list[str] = []
    state_hash: str | None = None

    @property
    def key(self) -> str:
        """A hash of the content, which pairs episodes across policies and runs."""
        # Defaults are left out so that a field added later keeps the stored keys valid.
        content = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


class Reply(BaseModel):
    """What a policy answered to one prompt: a completion, before the task parses it into an action.

    Only a model that Rollboard samples itself fills in the token ids. They are left out when a reply is
    serialised, so one that was read back from the store has none.
    """

    text: str
    finish_reason: FinishReason = "complete_action"
    # The exact ids that the model read and sampled. Training uses them; the store does not keep them.
    prompt_ids: list[int] = Field(default_factory=list, exclude=True)
    token_ids: list[int] = Field(default_factory=list, exclude=True)
    # From the sampler: each token's log-probability, and how many updates its weights had had.
    log_probs: list[float] = Field(default_factory=list, exclude=True)
    policy_version: int | None = Field(None, exclude=True)
    # Under a constraint, for each token: a bitmask of those that were allowed there, or FORCED.
    token_masks: list[bytes] = Field(default_factory=list, exclude=True)
    is_exploration: bool = Field(False, exclude=True)  # A random legal reply, in place of the model's own.
    usage: tuple[int, int] | None = Field(None, exclude=True)  # A server's `token_counts`; it gives no ids.

    @property
    def token_counts(self) -> tuple[int, int]:
        """The tokens of the prompt and of the reply, or zeros where nobody counted them."""
        return self.usage or (len(self.prompt_ids), len(self.token_ids))

    @property
    def sampled_positions(self) -> list[int]:
        """The indices of the tokens that the model chose. Those that a constraint forced carry no loss."""
        masks = self.token_masks
        return [index for index in range(len(self.token_ids)) if not masks or masks[index] != FORCED]


class Turn(BaseModel):
    """One step of an episode: the prompt, the reply, the action parsed from it, and what came back.

    `observation` and `reward` are the environment's answer to this turn's action. They stay None if the
    action was invalid (see `invalid_reason`) or the environment failed.
    """

    prompt: list[Message]
    reply: Reply
    action: JsonObject | None = None
    invalid_reason: str | None = None
    observation: JsonObject | None = None
    reward: float | None = None
    latency_seconds: float | None = None
    player: str | None = None  # Who replied, if it was not the episode's policy.
    # Set only when training discounts rewards, which gives each turn its own credit.
    discounted_reward: float | None = None
    advantage: float | None = None
    credit_reason: str | None = None  # Under credit by state.


class Episode(BaseModel):
    """One rollout of a scenario: its turns, why it stopped, and how it was graded.

    A rollout runner appends turns until `stop_reason` is set. Grading then fills in `rewards` (named parts,
    whose sum is `reward`), `success` and `columns`. Check `outcome` before using them: an unscored episode
    has none. `success` is the task's own verdict, or None if it defines none; neither `done` nor a high
    reward implies it.
    """

    scenario: Scenario
    first_observation: JsonObject | None = None
    turns: list[Turn] = []
    stop_reason: StopReason | None = None
    error: str | None = None
    rewards: dict[str, float] = {}
    success: bool | None = None
    columns: dict[str, float] = {}  # Metrics that the task counts, such as bookings. Not part of the reward.
    notes: dict[str, str] = {}  # What graders wrote about it, such as a judge's reasons, by name.
    # How much of each turn's `reward` is in `rewards`. Grading sets it, for training to credit those turns.
    step_reward_weight: float = Field(0.0, exclude=True)

    @property
    def accepted_turns(self) -> list[Turn]:
        """The turns that the environment accepted."""
        return [turn for turn in self.turns if turn.observation is not None]

    @property
    def own_turns(self) -> list[Turn]:
        """The turns after the scripted prefix that leads to a stored state; all of them if there is none."""
        return self.turns[len(self.scenario.prefix) :]

    @property
    def last_fork_turn(self) -> int:
        """The last turn, from 1, at which a fork may start: one past the end if play could have gone on."""
        has_ended = self.stop_reason in ("done", "turn_limit", "invalid_action", "grader_error")
        is_unanswered = bool(self.turns) and self.turns[-1].observation is None
        return max(1, len(self.turns) + (not has_ended and not is_unanswered))

    def add_note(self, name: str, text: str) -> None:
        """Keep a grader's text with the episode, within the limits."""
        if len(self.notes) < MAX_NOTES:
            self.notes[valid_utf8(name[:100])] = valid_utf8(text[:MAX_NOTE_CHARACTERS])

    def mark_unscored(self, reason: StopReason, cause: str) -> None:
        """End the episode for a failure that is not the policy's fault, and drop any grades that it has."""
        self.stop_reason, self.error = reason, valid_utf8(cause)
        self.rewards, self.success, self.columns = {}, None, {}

    @property
    def observation(self) -> JsonObject:
        """The latest observation, or an empty one if the environment has sent none."""
        seen = [self.first_observation, *(turn.observation for turn in self.turns)]
        return next((each for each in reversed(seen) if each is not None), {})

    @property
    def outcome(self) -> Outcome:
        """Whether it is scored, invalid or unscored. A failure outranks an invalid action."""
        if self.error is not None:
            return "unscored"
        return "invalid" if any(turn.invalid_reason for turn in self.turns) else "scored"

    @property
    def reward(self) -> float | None:
        """The sum of the named rewards, or None if the episode is unscored."""
        return None if self.outcome == "unscored" else sum(self.rewards.values())


def success_rate(successes: Iterable[bool | None]) -> float | None:
    """Return the share of successes among the episodes that have a verdict, or None if none has.

    None in the input stands for an unscored episode, or a task that defines no success. Neither is a failure.
    """
    judged = [each for each in successes if each is not None]
    return sum(judged) / len(judged) if judged else None


def column_means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return each column's mean over the episodes that have it."""
    values = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}
