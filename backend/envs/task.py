"""A task: an environment, its scenarios and the plain functions that connect a policy to it."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rollboard.backend.config.rollouts import Mode
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.core.policy import Policy
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.openenv.server import Simulator
from rollboard.backend.schemas.runs import DatasetUse

Splits = Mapping[Split, Sequence[Scenario]]
Rewards = Mapping[str, Callable[[Episode], float]]
RandomReply = Callable[[JsonObject, random.Random], str]
# That a refusal is the policy's fault. A strong one must recur while the server still works; a weak one
# must recur while another action is accepted in the same state.
Suspicion = Literal["none", "weak", "strong", "certain"]
NONSENSE = "zxq vbnk qwpf jjhg " * 4


class Ungradable(Exception):
    """A prompt or a reward cannot be worked out, for a cause that the message gives the user."""


@dataclass(frozen=True)
class AgentResult:
    """The last reward belongs to the last call. With none, the task's own rewards grade the episode."""

    rewards: Sequence[float] = ()
    success: bool | None = None


# Given an OpenAI-compatible base URL and a case. It runs on a thread of its own.
Agent = Callable[[str, Scenario], AgentResult]


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    description: str
    simulator: Callable[[], Simulator] | None = None
    simulator_replays: bool = True
    takes_endpoint: bool = True

    train: Sequence[Scenario]
    validation: Sequence[Scenario]  # Picks the checkpoint.
    held_out: Sequence[Scenario]  # Only ever reported.
    # What makes two scenarios the same case, whatever their names and seeds.
    identity: Callable[[Scenario], str] = lambda scenario: scenario.key
    max_turns: int

    state_fields: Sequence[str] = ()  # Read from the server's state after a reset, into `observation.state`.
    prompt: Callable[[Episode], list[Message]]
    parse: Callable[[str], JsonObject]  # Raises InvalidAction.
    # Of an action that the server refused, after an observation.
    suspicion: Callable[[Refusal | HungUp, JsonObject, JsonObject], Suspicion]
    # The part of an observation that a replay must repeat.
    stable_part: Callable[[JsonObject], JsonObject] = dict
    is_complete: Callable[[str], bool]  # Whether sampling may stop at this text.

    rewards: Rewards  # Summed. One that raises leaves the episode unscored.
    move_rewards: Rewards | None = None  # Instead, for the one move from a stored state.
    # For rewards that need a whole batch and the training step. It adds to, or unscores, each episode.
    grade_batch: Callable[[Sequence[Episode], int], None] | None = None
    is_never_paid: bool = False  # The server is known to send no rewards.
    success: Callable[[Episode], bool | None] | None
    columns: Callable[[Episode], Mapping[str, float]] = lambda _: {}

    random_reply: RandomReply | None
    junk_reply: RandomReply = lambda *_: NONSENSE
    empty_reply: RandomReply = lambda *_: ""
    expert: Callable[[JsonObject], str] | Policy | None = None  # A function reads the observation alone.
    expert_needs_own_environment: bool = False  # It cannot play another server's cases.
    agent: Agent | None = None
    modes: Sequence[Mode] = ("episodes", "states")

    presets: Mapping[str, Mapping[str, Any]]
    dataset: DatasetUse = "none"
    # The task as one run's settings and dataset make it. Only jobs call it.
    configured: Callable[[RunSpec, Splits | None], "Task"] | None = None

    @property
    def first_scenarios(self) -> Sequence[Scenario]:
        """To try a server with: held-out ones only where there are no others."""
        return self.train or self.held_out

    def fingerprint(self, observation: JsonObject) -> str:
        return json.dumps(self.stable_part(observation), sort_keys=True)
