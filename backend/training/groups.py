"""Groups of tries at one scenario: their advantages and their metrics."""

from collections.abc import Sequence
from statistics import fmean, stdev

from rollboard.backend.episodes import Episode, success_rate

Group = Sequence[Episode]
_EPSILON = 1e-4  # TRL's, so that the update is the same.


def _rewards(episodes: Sequence[Episode]) -> list[float]:
    return [episode.reward for episode in episodes if episode.reward is not None]


def _spread(values: Sequence[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0


def advantages(groups: Sequence[Group], scale_rewards: str) -> list[list[float | None]]:
    """Each reward against its group's mean. An unscored episode has none, and moves no other."""
    batch_spread = _spread([reward for group in groups for reward in _rewards(group)])
    result = []
    for group in groups:
        rewards = _rewards(group)
        scale = {"group": _spread(rewards) + _EPSILON, "batch": batch_spread + _EPSILON, "none": 1.0}
        result.append(
            [
                None if episode.reward is None else (episode.reward - fmean(rewards)) / scale[scale_rewards]
                for episode in group
            ]
        )
    return result


def group_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """Under TRL's names where it has one. What was not measured is left out, never set to 0."""
    episodes = [episode for group in groups for episode in group]
    scored = [episode for episode in episodes if episode.reward is not None]
    replies = [turn.reply for episode in episodes for turn in episode.turns]
    metrics = {"episodes/unscored": float(len(episodes) - len(scored))}
    if scored:
        metrics["reward"] = fmean(_rewards(scored))
        metrics["reward_std"] = _spread(_rewards(scored))
        if (rate := success_rate(episode.success for episode in scored)) is not None:
            metrics["success_rate"] = rate
        metrics["episodes/invalid"] = float(sum(episode.outcome == "invalid" for episode in scored))
        for name in scored[0].rewards:
            values = [episode.rewards[name] for episode in scored]
            metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = fmean(values), _spread(values)
    if comparable := [rewards for group in groups if len(rewards := _rewards(group)) > 1]:
        metrics["frac_reward_zero_std"] = fmean(_spread(rewards) < 1e-8 for rewards in comparable)
    if replies:
        lengths = [len(reply.token_ids) for reply in replies]
        metrics["completions/mean_length"] = fmean(lengths)
        metrics["completions/min_length"], metrics["completions/max_length"] = min(lengths), max(lengths)
        metrics["completions/clipped_ratio"] = fmean(reply.finish_reason == "length" for reply in replies)
    return metrics
