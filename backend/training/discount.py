"""Spreading an episode's reward over its calls."""

import math
from collections.abc import Sequence
from itertools import accumulate

from rollboard.backend.core.episodes import Episode


def discounted(rewards: Sequence[float], discount: float) -> list[float]:
    """Backwards, once: 0, 0, 1 at 0.9 gives 0.81, 0.9, 1."""
    return list(accumulate(reversed(rewards), lambda later, own: own + discount * later))[::-1]


def call_rewards(episode: Episode) -> list[float]:
    """They add up to the episode's reward. What was not paid for a particular call goes to the last."""
    paid = [turn.reward or 0.0 for turn in episode.own_turns]
    # A task may ignore or reshape what its server pays, and then those payments must not train.
    if not any(math.isclose(part, sum(paid)) for part in episode.rewards.values()):
        paid = [0.0] * len(paid)
    return [*paid[:-1], sum(episode.rewards.values()) - sum(paid[:-1])]
