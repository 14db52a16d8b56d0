"""Playing one step's groups and turning them into what the trainer learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Reply, Scenario
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.advantages import Group, advantages, group_metrics, turn_advantages
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ModelPolicy, ReadAhead
from rollboard.backend.training.models.prefix_cache import PrefixCache


@dataclass(frozen=True)
class Rollouts:
    """The unit is a model call, so an episode may give any number of them. An unscored one gives none."""

    replies: list[Reply]
    advantages: list[float]
    metrics: dict[str, float]
    groups: list[int]  # Of each reply.


def play_groups(
    model: LoadedModel,
    rollout_runner: RolloutRunner,
    spec: RunSpec,
    scenarios: Sequence[Scenario],
    step: int,
    read_ahead: ReadAhead = lambda _: None,
    cache: PrefixCache | None = None,
    world: World = SINGLE_PROCESS,
) -> tuple[list[PlayedEpisode], Rollouts]:
    """Every member of a team gets all the groups."""
    seed = derive_seed(spec.seed, "step", step)
    torch.manual_seed(seed if world.is_main_process else derive_seed(seed, "member", world.rank))
    size = spec.grpo.group_size
    policy = ModelPolicy(
        model, spec.sampling, rollout_runner.task.is_complete, read_ahead=read_ahead, cache=cache
    )
    own = [number for number in range(len(scenarios)) if world.owns(number)]
    episodes = rollout_runner.play(policy, [scenarios[number] for number in own for _ in range(size)])
    played = {number: episodes[place * size : (place + 1) * size] for place, number in enumerate(own)}
    for others in world.gather(played):
        played = others | played
    groups = [played[number] for number in range(len(scenarios))]
    return compute_advantages(groups, spec.grpo.scale_rewards, spec.rollouts.turn_discount)


def compute_advantages(
    groups: Sequence[Group], scale_rewards: str, discount: float | None = None
) -> tuple[list[PlayedEpisode], Rollouts]:
    played = [
        PlayedEpisode(episode=episode, group=number, advantage=advantage)
        for number, ranked in enumerate(advantages(groups, scale_rewards))
        for episode, advantage in zip(groups[number], ranked, strict=True)
    ]
    if discount is not None:
        turn_advantages(groups, scale_rewards, discount)
    rollouts = Rollouts([], [], group_metrics(groups), [])
    for each in played:
        for turn in each.episode.own_turns:
            if each.advantage is not None:
                rollouts.replies.append(turn.reply)
                rollouts.advantages.append(each.advantage if turn.advantage is None else turn.advantage)
                rollouts.groups.append(each.group or 0)
    return played, rollouts
