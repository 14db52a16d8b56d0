"""Playing a step's groups: the model's rollouts, exploring ones, and the expert's where all fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import EXPERT, EXPLORATION, Episode, Reply, Scenario
from rollboard.backend.core.policy import Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.stopwatch import Stopwatch
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.advantages import (
    Group,
    scored_rewards,
)
from rollboard.backend.training.credit.exploration import Explorer, exploration_rates
from rollboard.backend.training.credit.graph import StateGraph, trace
from rollboard.backend.training.distributed import World
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.sampling import OnSample, Prompt, Sampler


class PolicySource(Protocol):
    """The weights that a batch is played with: the `Learner`'s, or a sampler's copy of older ones."""

    @property
    def model(self) -> LoadedModel: ...

    @property
    def world(self) -> World: ...

    def sampler(self) -> Sampler: ...

    def prefetch_reference(self, replies: Sequence[Reply]) -> None: ...


@dataclass(frozen=True)
class _TimedSampler:
    sampler: Sampler
    stopwatch: Stopwatch

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        with self.stopwatch.running():
            self.sampler.sample(prompts, on_sample)


class GroupPlayer:
    """Plays groups with one step's weights.

    All is seeded by the step's number, so a resumed run repeats an unbroken one. In a distributed run each
    rank plays its share, and every rank receives all groups.
    """

    def __init__(
        self, source: PolicySource, runner: RolloutRunner, graph: StateGraph, spec: RunSpec, step: int
    ) -> None:
        self._world, self._runner, self._graph, self._spec = source.world, runner, graph, spec
        self.seed = seed = derive_seed(spec.seed, "step", step)
        torch.manual_seed(
            seed if self._world.is_main_process else derive_seed(seed, "member", self._world.rank)
        )
        runner.watch.step = step  # Outages are recorded under it, and batch graders are told it.
        self._rates = exploration_rates(spec.rollouts.exploration, spec.grpo.group_size)
        self._playing, self._sampling, self._graded_before = Stopwatch(), Stopwatch(), runner.grading.seconds
        self._policy = ModelPolicy(
            source.model,
            spec.sampling,
            runner.task.is_complete,
            sampler=_TimedSampler(source.sampler(), self._sampling),
            read_ahead=self._sampling.running()(source.prefetch_reference),
            explore=Explorer(runner.task, graph, self._rates, seed).reply,
        )

    def play(self, scenarios: Sequence[Scenario]) -> list[Group]:
        """Play a group of each scenario."""
        size = self._spec.grpo.group_size
        own = [index for index in range(len(scenarios)) if self._world.owns(index)]
        episodes = self._play(
            self._policy, [scenarios[index] for index in own for _ in range(size)], EXPLORATION
        )
        groups = {index: episodes[place * size : (place + 1) * size] for place, index in enumerate(own)}
        if self._spec.rollouts.search_rounds:
            self._search(list(groups.values()))
        if self._spec.rollouts.expert_joins:
            self._add_expert(list(groups.values()))
        for others in self._world.gather(groups):
            groups = others | groups
        return [groups[index] for index in range(len(scenarios))]

    def seconds(self) -> dict[str, float]:
        """Return where the time of play has gone so far, by metric."""
        sampling, grading = self._sampling.seconds, self._runner.grading.seconds - self._graded_before
        environment = self._playing.seconds - sampling - grading
        return {"time/sampling": sampling, "time/environment": environment, "time/grading": grading}

    def own_rollouts(self, groups: Sequence[Group]) -> list[Group]:
        """Return each group's rollouts that the model played alone, which are what the curves are of."""
        return [group[: self._rates.count(0.0)] for group in groups]

    def giving(self, reply: Callable[[Request], str | None]) -> ModelPolicy:
        """Return the step's policy, with `reply` in place of the model wherever that gives one."""
        return replace(self._policy, explore=reply)

    def _play(self, policy: ModelPolicy, scenarios: list[Scenario], giver: str) -> list[Episode]:
        with self._playing.running():
            episodes = self._runner.play(policy, scenarios)
        for turn in (turn for each in episodes for turn in each.own_turns if turn.reply.is_exploration):
            turn.player = giver
        return episodes

    def _search(self, groups: list[list[Episode]]) -> None:
        """Add rounds of exploring rollouts to each group until it finds a reward, or has nothing left to try.

        Each round goes on from what the last one reached. The model is not asked, so it costs only requests.
        """
        if not any(map(_is_unrewarded, groups)):
            return
        task, size, graph = self._runner.task, self._spec.grpo.group_size, self._graph.without_contexts()
        latest = groups
        for number in range(self._spec.rollouts.search_rounds):
            traced = [[each for each in trace(task, episodes) if each] for episodes in latest]
            graph.add(each for of_group in traced for each in of_group)
            explorer = Explorer(task, graph, [1.0], derive_seed(self.seed, "search", number))
            groups = [
                group
                for group, paths in zip(groups, traced, strict=True)
                if paths and _is_unrewarded(group) and explorer.can_reach_untried(paths[0].moves[0].state)
            ]
            if not groups:
                return
            cases = [group[0].scenario for group in groups for _ in range(size)]
            played = self._play(self.giving(explorer.reply), cases, EXPLORATION)
            latest = [played[start : start + size] for start in range(0, len(played), size)]
            for group, more in zip(groups, latest, strict=True):
                group += [each for each in more if self._is_same_case(each, group)]

    def _add_expert(self, groups: list[list[Episode]]) -> None:
        """Play the expert wherever no rollout succeeded. Its episode joins if it earns more than all."""
        task = self._runner.task
        failing = [each for each in groups if scored_rewards(each) and not any(one.success for one in each)]
        if not failing:
            return
        expert = scripted_policy("expert", task, self.seed)

        def expert_reply(request: Request) -> str | None:
            (reply,) = expert.reply([request])
            return reply.text if isinstance(reply, Reply) else None

        played = self._play(self.giving(expert_reply), [each[0].scenario for each in failing], EXPERT)
        for group, episode in zip(failing, played, strict=True):
            is_experts = all(turn.player == EXPERT for turn in episode.own_turns)
            is_comparable = is_experts and self._is_same_case(episode, group)
            if is_comparable and episode.reward is not None and episode.reward > max(scored_rewards(group)):
                group.append(episode)

    def _is_same_case(self, episode: Episode, group: Group) -> bool:
        """A server that ignores seeds may give another case to an episode that is played later."""
        case, *cases = (self._runner.task.fingerprint(e.first_observation or {}) for e in (episode, *group))
        return case in cases


def _is_unrewarded(group: Group) -> bool:
    """Whether no rollout succeeded or, where success is not judged, all earned the same."""
    verdicts = [each.success for each in group if each.success is not None]
    return not any(verdicts) if verdicts else len(set(scored_rewards(group))) == 1
