"""What the tasks that also run on a user's server share: its rewards, and whom to blame for a refusal."""

import random
from collections.abc import Iterable
from typing import Literal, TypeVar

from pydantic import BaseModel

from rollboard.backend.core.episodes import SCRIPT, Episode, JsonObject
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.task import Suspicion, Ungradable

T = TypeVar("T")
DealtSplit = Literal["train", "validation", "held_out"]
_DEAL: tuple[DealtSplit, ...] = ("train", "validation", "train", "held_out", "train", "held_out")


def environment_reward(episode: Episode) -> float:
    """Of every accepted turn, except those that only led to a stored state."""
    rewards = [turn.reward for turn in episode.answered if turn.player != SCRIPT]
    if None in rewards:
        raise Ungradable("The environment sent no reward for a step, and a missing reward is not 0.")
    return sum(filter(None, rewards))


def suspicion_by_contract(
    contract: type[BaseModel], failure: Refusal | HungUp, action: JsonObject, _observation: JsonObject
) -> Suspicion:
    try:
        contract.model_validate(action)
    except ValueError:
        return "certain" if failure.names_action else "strong"
    # Another server may have rules that ours has not.
    return "weak" if failure.names_action else "none"


def dealt(items: Iterable[T], split: DealtSplit) -> list[T]:
    """Shuffled first, or training would see only even numbers."""
    deck = list(items)
    random.Random(0).shuffle(deck)
    return [item for number, item in enumerate(deck) if _DEAL[number % len(_DEAL)] == split]
