"""Advantages: how much better than its group each episode did, and so what weight each model call gets.

These are pure functions of graded episodes. They need neither torch nor a model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, stdev

from rollboard.backend.core.episodes import Episode, Reply

Group = Sequence[Episode]  # The rollouts of one scenario in one step.
_EPSILON = 1e-4  # TRL's, so that the update is the same.


@dataclass(frozen=True)
class Advantage:
    """The credit that one scored episode gets."""

    episode: float  # For the episode as a whole. It is stored and shown.
    turns: list[float]  # The weight of each of its own turns in the loss.
    returns: list[float] | None = None  # The discounted return, or the action's value, behind each weight.
    reasons: list[str] | None = None  # Why each turn got its weight, under credit by state.


@dataclass(frozen=True)
class WeightedCall:
    """The unit that the learner trains on: one reply, with the prompt's ids, and its advantage."""

    reply: Reply
    advantage: float
    group: int


def compute_advantages(
    groups: Sequence[Group], scale_rewards: str, turn_discount: float | None = None
) -> list[list[Advantage | None]]:
    """Return each episode's advantage: its reward less its group's mean, scaled as `scale_rewards` says.

    Every turn gets its episode's advantage, unless there is a `turn_discount`. An unscored episode gets
    None, and has no effect on the others.
    """
    batch_std = std(scored_rewards(episode for group in groups for episode in group))

    def normalize(value: float, baseline: Sequence[float]) -> float:
        scale = {"group": std(baseline) + _EPSILON, "batch": batch_std + _EPSILON, "none": 1.0}
        return (value - fmean(baseline)) / scale[scale_rewards]

    def advantage_of(
        episode: Episode, rewards: list[float], all_returns: list[list[float]]
    ) -> Advantage | None:
        if episode.reward is None:
            return None
        whole = normalize(episode.reward, rewards)
        if turn_discount is None:
            return Advantage(whole, [whole] * len(episode.own_turns))
        returns = discounted_returns(turn_rewards(episode), turn_discount)
        turns = [normalize(value, _returns_at(turn, all_returns)) for turn, value in enumerate(returns)]
        return Advantage(whole, turns, returns)

    advantages = []
    for group in groups:
        rewards, returns = scored_rewards(group), _group_returns(group, turn_discount)
        advantages.append([advantage_of(episode, rewards, returns) for episode in group])
    return advantages


def weighted_calls(
    groups: Sequence[Group], advantages: Sequence[Sequence[Advantage | None]]
) -> list[WeightedCall]:
    """Flatten the scored episodes into their model calls. Turns that led to a stored state give none."""
    return [
        WeightedCall(turn.reply, weight, index)
        for index, group in enumerate(groups)
        for episode, advantage in zip(group, advantages[index], strict=True)
        if advantage is not None
        for turn, weight in zip(episode.own_turns, advantage.turns, strict=True)
    ]


def scored_rewards(episodes: Iterable[Episode]) -> list[float]:
    return [episode.reward for episode in episodes if episode.reward is not None]


def std(values: Sequence[float]) -> float:
    """Return the sample standard deviation, or 0 for fewer than two values."""
    return stdev(values) if len(values) > 1 else 0.0


def discounted_returns(rewards: Sequence[float], discount: float) -> list[float]:
    """Return the discounted return from each turn on: 0, 0, 1 at 0.9 gives 0.81, 0.9, 1."""
    return list(accumulate(reversed(rewards), lambda later, own: own + discount * later))[::-1]


def turn_rewards(episode: Episode) -> list[float]:
    """Split an episode's reward over its own turns. What was not paid for one turn goes to the last."""
    paid = [episode.step_reward_weight * (turn.reward or 0.0) for turn in episode.own_turns]
    return [*paid[:-1], sum(episode.rewards.values()) - sum(paid[:-1])]


def _group_returns(group: Group, discount: float | None) -> list[list[float]]:
    if discount is None:
        return []
    return [discounted_returns(turn_rewards(each), discount) for each in group if each.reward is not None]


def _returns_at(turn: int, all_returns: list[list[float]]) -> list[float]:
    """The baseline for one turn: the group's returns at that turn, or at their last if they have ended.

    Against all of the group's turns, early ones would lose to late ones even where the episodes are equal.
    """
    return [returns[min(turn, len(returns) - 1)] for returns in all_returns]
