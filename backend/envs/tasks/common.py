"""What several bundled tasks share: the environment's reward, classifying a refusal, and making splits."""

import random
from collections.abc import Iterable
from itertools import cycle
from typing import Literal, TypeVar

from pydantic import BaseModel

from rollboard.backend.core.episodes import SCRIPT, Episode, JsonObject, Split
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.task import Suspicion, Ungradable

T = TypeVar("T")
CaseSplit = Literal["train", "validation", "held_out"]
_SPLIT_CYCLE: tuple[CaseSplit, ...] = ("train", "validation", "train", "held_out", "train", "held_out")


def environment_reward(episode: Episode) -> float:
    """Sum the server's rewards for the accepted turns, except those that only replayed a stored state.

    Raises Ungradable if one is missing.
    """
    rewards = [turn.reward for turn in episode.accepted_turns if turn.player != SCRIPT]
    if None in rewards:
        raise Ungradable("The environment sent no reward for a step, and a missing reward is not 0.")
    return sum(filter(None, rewards))


def suspicion_by_contract(
    contract: type[BaseModel], failure: Refusal | HungUp, action: JsonObject, _observation: JsonObject
) -> Suspicion:
    """Serve as `Task.suspicion`, judging by whether the action fits `contract`, the task's action model."""
    try:
        contract.model_validate(action)
    except ValueError:
        return "certain" if failure.names_action else "strong"
    # Another server may have rules that ours has not.
    return "weak" if failure.names_action else "none"


def take_split(items: Iterable[T], split: Split, shuffle: bool = False) -> list[T]:
    """Return one split's share of the items: a half for training, a sixth for validation, a third held out.

    Items are assigned in turn, so that no split is picked for being easy. `shuffle` first puts them in a
    fixed random order: without it, training would get only the even numbers of a range.
    """
    pool = list(items)
    if shuffle:
        random.Random(0).shuffle(pool)
    return [item for item, assigned in zip(pool, cycle(_SPLIT_CYCLE)) if assigned == split]
