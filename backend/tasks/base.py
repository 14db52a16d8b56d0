"""A task: an environment, its scenarios and the plain functions that connect a policy to it."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollboard.backend.environments.openenv_server import Simulator
from rollboard.backend.episodes import Episode, JsonObject, Message, Scenario


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    description: str
    simulator: Callable[[], Simulator]

    train: Sequence[Scenario]
    validation: Sequence[Scenario]  # Picks the checkpoint.
    held_out: Sequence[Scenario]  # Only ever reported.
    max_turns: int

    prompt: Callable[[Episode], list[Message]]
    parse: Callable[[str], JsonObject]  # Raises InvalidAction.
    is_legal: Callable[[JsonObject], bool]  # Decides who is to blame when a server refuses an action.
    is_complete: Callable[[str], bool]  # Whether sampling may stop at this text.
    rewards: Mapping[str, Callable[[Episode], float]]  # Summed. One that raises leaves the episode unscored.
    success: Callable[[Episode], bool]

    random_reply: Callable[[JsonObject, random.Random], str]
    expert: Callable[[JsonObject], str] | None = None
    presets: Mapping[str, Mapping[str, Any]]
