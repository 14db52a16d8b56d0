"""Groups of tries at one scenario: their advantages and their metrics."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, stdev

from rollboard.backend.core.episodes import Episode, column_means, success_rate

Group = Sequence[Episode]
_EPSILON = 1e-4  # TRL's, so that the update is the same.


def _rewards(episodes: Sequence[Episode]) -> list[float]:
    return [episode.reward for episode in episodes if episode.reward is not None]


def _spread(values: Sequence[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0


def _advantage(value: float, among: Sequence[float], scale_rewards: str, batch_spread: float) -> float:
    scale = {"group": _spread(among) + _EPSILON, "batch": batch_spread + _EPSILON, "none": 1.0}
    return (value - fmean(among)) / scale[scale_rewards]


def advantages(groups: Sequence[Group], scale_rewards: str) -> list[list[float | None]]:
    """Each reward against its group's mean. An unscored episode has none, and moves no other."""
    spread = _spread([reward for group in groups for reward in _rewards(group)])
    return [
        [
            None if each.reward is None else _advantage(each.reward, rewards, scale_rewards, spread)
            for each in group
        ]
        for group, rewards in zip(groups, map(_rewards, groups), strict=True)
    ]


def turn_advantages(groups: Sequence[Group], scale_rewards: str, discount: float) -> None:
    """Each call against its group's calls of the same turn; an episode that has ended enters with its last.

    Against all of the group's calls, early ones would lose to late ones even where the episodes are equal.
    """
    spread = _spread([reward for group in groups for reward in _rewards(group)])
    for group in groups:
        scored = [episode for episode in group if episode.reward is not None]
        returns = [discounted(call_rewards(episode), discount) for episode in scored]
        for episode, own in zip(scored, returns, strict=True):
            for place, (turn, value) in enumerate(zip(episode.own_turns, own, strict=True)):
                among = [other[min(place, len(other) - 1)] for other in returns]
                turn.discounted_reward = value
                turn.advantage = _advantage(value, among, scale_rewards, spread)


def group_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """Under TRL's names where it has one. What was not measured is left out, never set to 0."""
    episodes = [episode for group in groups for episode in group]
    scored = [episode for episode in episodes if episode.reward is not None]
    replies = [turn.reply for episode in episodes for turn in episode.own_turns]
    metrics = {"episodes/unscored": float(len(episodes) - len(scored))}
    if scored:
        metrics["reward"] = fmean(_rewards(scored))
        metrics["reward_std"] = _spread(_rewards(scored))
        if (rate := success_rate(episode.success for episode in scored)) is not None:
            metrics["success_rate"] = rate
        metrics["episodes/invalid"] = float(sum(episode.outcome == "invalid" for episode in scored))
        for name in dict.fromkeys(name for episode in scored for name in episode.rewards):
            values = [episode.rewards[name] for episode in scored if name in episode.rewards]
            metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = fmean(values), _spread(values)
        for name, mean in column_means(episode.columns for episode in scored).items():
            metrics[f"columns/{name}"] = mean
    if comparable := [rewards for group in groups if len(rewards := _rewards(group)) > 1]:
        metrics["frac_reward_zero_std"] = fmean(_spread(rewards) < 1e-8 for rewards in comparable)
    if replies:
        lengths = [len(reply.token_ids) for reply in replies]
        metrics["completions/mean_length"] = fmean(lengths)
        metrics["completions/min_length"], metrics["completions/max_length"] = min(lengths), max(lengths)
        metrics["completions/clipped_ratio"] = fmean(reply.finish_reason == "length" for reply in replies)
    return metrics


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
