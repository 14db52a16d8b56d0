"""A task: an environment, its scenarios and the plain functions that connect a policy to it."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rollboard.backend.environments.base import HungUp, Refusal
from rollboard.backend.environments.openenv_server import Simulator
from rollboard.backend.episodes import Episode, JsonObject, Message, Scenario

RandomReply = Callable[[JsonObject, random.Random], str]
# That a refusal is the policy's fault. A strong one must recur while the server still works; a weak one
# must recur while another action is accepted in the same state.
Suspicion = Literal["none", "weak", "strong", "certain"]
NONSENSE = "zxq vbnk qwpf jjhg " * 4


class Ungradable(Exception):
    """A prompt or a reward cannot be worked out, for a cause that the message gives the user."""


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    description: str
    simulator: Callable[[], Simulator] | None = None

    train: Sequence[Scenario]
    validation: Sequence[Scenario]  # Picks the checkpoint.
    held_out: Sequence[Scenario]  # Only ever reported.
    max_turns: int

    prompt: Callable[[Episode], list[Message]]
    parse: Callable[[str], JsonObject]  # Raises InvalidAction.
    # Of an action that the server refused, after an observation.
    suspicion: Callable[[Refusal | HungUp, JsonObject, JsonObject], Suspicion]
    # The part of an observation that a replay must repeat.
    stable_part: Callable[[JsonObject], JsonObject] = dict
    is_complete: Callable[[str], bool]  # Whether sampling may stop at this text.
    rewards: Mapping[str, Callable[[Episode], float]]  # Summed. One that raises leaves the episode unscored.
    is_never_paid: bool = False  # The server is known to send no rewards.
    success: Callable[[Episode], bool] | None

    random_reply: RandomReply
    junk_reply: RandomReply = lambda *_: NONSENSE
    empty_reply: RandomReply = lambda *_: ""
    expert: Callable[[JsonObject], str] | None = None
    presets: Mapping[str, Mapping[str, Any]]

    @property
    def first_scenarios(self) -> Sequence[Scenario]:
        """To try a server with: held-out ones only where there are no others."""
        return self.train or self.held_out

    def fingerprint(self, observation: JsonObject) -> str:
        return json.dumps(self.stable_part(observation), sort_keys=True)
