"""The metrics of one step's episodes."""

from collections.abc import Sequence
from statistics import fmean

from rollboard.backend.core.episodes import column_means, success_rate
from rollboard.backend.training.advantages import Group, scored_rewards, std


def rollout_metrics(groups: Sequence[Group], own: Sequence[Group] | None = None) -> dict[str, float]:
    """Summarise rewards, outcomes and reply lengths, under TRL's names where it has one.

    They are of `own`, if given: the rollouts that the model played alone, since exploration and an expert
    must not move its curves. What was not measured is left out, never set to 0.
    """
    episodes = [episode for group in own or groups for episode in group]
    scored = [episode for episode in episodes if episode.reward is not None]
    replies = [turn.reply for episode in episodes for turn in episode.own_turns]
    metrics = {"episodes/unscored": float(sum(each.reward is None for group in groups for each in group))}
    if scored:
        metrics["reward"] = fmean(scored_rewards(scored))
        metrics["reward_std"] = std(scored_rewards(scored))
        if (rate := success_rate(episode.success for episode in scored)) is not None:
            metrics["success_rate"] = rate
        metrics["episodes/invalid"] = float(sum(episode.outcome == "invalid" for episode in scored))
        for name in dict.fromkeys(name for episode in scored for name in episode.rewards):
            values = [episode.rewards[name] for episode in scored if name in episode.rewards]
            metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = fmean(values), std(values)
        for name, mean in column_means(episode.columns for episode in scored).items():
            metrics[f"columns/{name}"] = mean
    if comparable := [rewards for group in groups if len(rewards := scored_rewards(group)) > 1]:
        metrics["frac_reward_zero_std"] = fmean(std(rewards) < 1e-8 for rewards in comparable)
    if replies:
        lengths = [len(reply.token_ids) for reply in replies]
        metrics["completions/mean_length"] = fmean(lengths)
        metrics["completions/min_length"], metrics["completions/max_length"] = min(lengths), max(lengths)
        metrics["completions/clipped_ratio"] = fmean(reply.finish_reason == "length" for reply in replies)
    return metrics
