"""Playing one step's groups and turning them into what the trainer learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from rollboard.backend.episodes import Reply, Scenario
from rollboard.backend.events import PlayedEpisode
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_cache import PrefixCache
from rollboard.backend.play import Arena
from rollboard.backend.policies.model import ModelPolicy, ReadAhead
from rollboard.backend.seeds import derive_seed
from rollboard.backend.spec import RunSpec
from rollboard.backend.training.groups import Group, advantages, group_metrics, rank_calls


@dataclass(frozen=True)
class Rollouts:
    """The unit is a model call, so an episode may give any number of them. An unscored one gives none."""

    replies: list[Reply]
    advantages: list[float]
    metrics: dict[str, float]


def play_groups(
    model: LoadedModel,
    arena: Arena,
    spec: RunSpec,
    scenarios: Sequence[Scenario],
    step: int,
    read_ahead: ReadAhead = lambda _: None,
    cache: PrefixCache | None = None,
) -> tuple[list[PlayedEpisode], Rollouts]:
    torch.manual_seed(derive_seed(spec.seed, "step", step))
    size = spec.grpo.group_size
    policy = ModelPolicy(model, spec.sampling, arena.task.is_complete, read_ahead=read_ahead, cache=cache)
    episodes = arena.play(policy, [scenario for scenario in scenarios for _ in range(size)])
    groups = [episodes[start : start + size] for start in range(0, len(episodes), size)]
    return rank_groups(groups, spec.grpo.scale_rewards, spec.rollouts.turn_discount)


def rank_groups(
    groups: Sequence[Group], scale_rewards: str, discount: float | None = None
) -> tuple[list[PlayedEpisode], Rollouts]:
    played = [
        PlayedEpisode(episode=episode, group=number, advantage=advantage)
        for number, ranked in enumerate(advantages(groups, scale_rewards))
        for episode, advantage in zip(groups[number], ranked, strict=True)
    ]
    if discount is not None:
        rank_calls(groups, scale_rewards, discount)
    calls = [
        (turn.reply, each.advantage if turn.advantage is None else turn.advantage)
        for each in played
        if each.advantage is not None
        for turn in each.episode.own_turns
    ]
    return played, Rollouts(
        [reply for reply, _ in calls], [value for _, value in calls], group_metrics(groups)
    )
