"""One step's batch: its groups are played and weighed, and refilled if some of them teach nothing."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from typing import Protocol, TypeVar

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import EXPERT, EXPLORATION, Episode, Reply, Scenario
from rollboard.backend.core.policy import Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.stopwatch import Stopwatch
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.advantages import (
    Advantage,
    Group,
    WeightedCall,
    compute_advantages,
    scored_rewards,
    weighted_calls,
)
from rollboard.backend.training.credit.exploration import Explorer, exploration_rates
from rollboard.backend.training.credit.graph import StateGraph, Trajectory, trace
from rollboard.backend.training.credit.replay import replay_batches
from rollboard.backend.training.credit.turns import Recall, credit_by_state
from rollboard.backend.training.distributed import World
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.sampling import OnSample, Prompt, Sampler

T = TypeVar("T")

_NO_WEIGHT = 1e-6  # Equal rewards can differ from their mean by rounding.


def scenario_batches(scenarios: Sequence[T], spec: RunSpec) -> Iterator[list[T]]:
    """Yield each step's scenarios, epoch after epoch, in the order of TRL's `RepeatSampler`.

    That sampler is not used, because it starts afresh on a resume and would repeat the first epoch.
    """
    generator, count = torch.Generator().manual_seed(spec.seed), len(scenarios)
    size, shuffle = spec.grpo.prompts_per_step, spec.trl.get("shuffle_dataset", True)
    while count >= size:
        order = torch.randperm(count, generator=generator).tolist() if shuffle else list(range(count))
        for start in range(0, count - size + 1, size):
            yield [scenarios[index] for index in order[start : start + size]]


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


@dataclass
class Batch:
    """A step's groups with their credit. `trajectories` and `recalls` stay empty unless it is by state."""

    groups: list[Group] = field(default_factory=list)
    advantages: list[list[Advantage | None]] = field(default_factory=list)
    trajectories: list[list[Trajectory | None]] = field(default_factory=list)
    recalls: list[Recall] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # Where the time of playing it went, by metric.

    @property
    def teaching_groups(self) -> set[int]:
        """The indices of the groups that give a gradient."""
        calls = weighted_calls(self.groups, self.advantages)
        weighed = {each.group for each in calls if abs(each.advantage) > _NO_WEIGHT}
        return weighed | {each.group for each in self.recalls}


class BatchPlayer:
    """Plays one step's batch, and turns it into what the learner trains on.

    All is seeded by the step's number, so a resumed run repeats an unbroken one. In a distributed run each
    rank plays its share, and every rank receives all groups.
    """

    def __init__(
        self, source: PolicySource, runner: RolloutRunner, graph: StateGraph, spec: RunSpec, step: int
    ) -> None:
        self._world, self._runner, self._graph, self._spec = source.world, runner, graph, spec
        self._seed = seed = derive_seed(spec.seed, "step", step)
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

    def play(
        self, scenarios: Sequence[Scenario], spares: Sequence[Scenario], visits: Sequence[int] | None = None
    ) -> Batch:
        """Play a group of each scenario, and within `grpo.refills` a spare for each that teaches nothing.

        Spares are drawn in proportion to their `visits`: a state that all episodes meet can fail them all.
        """
        batch, wanted = Batch(), len(scenarios)
        self._extend(batch, scenarios)
        if budget := self._spec.grpo.refills * wanted:
            rng = random.Random(derive_seed(self._seed, "refill"))
            arrivals = [rng.expovariate(each) for each in visits or [1] * len(spares)]
            drawn = nsmallest(budget + wanted, range(len(spares)), arrivals.__getitem__)
            fresh = [spares[index] for index in drawn if spares[index] not in scenarios][:budget]
            # Groups that a server's failure left unscored are not ties, and more would fare no better.
            while fresh and (missing := wanted - len(batch.teaching_groups) - _unscored(batch.groups)) > 0:
                self._extend(batch, fresh[:missing])
                del fresh[:missing]
        sampling, grading = self._sampling.seconds, self._runner.grading.seconds - self._graded_before
        environment = self._playing.seconds - sampling - grading
        batch.seconds = {"time/sampling": sampling, "time/environment": environment, "time/grading": grading}
        return batch

    def weigh(self, groups: list[Group]) -> Batch:
        """Give credit to groups that a sampler played, by all that is known now."""
        self._add(batch := Batch(), groups)
        return batch

    def calls(self, batch: Batch) -> list[WeightedCall]:
        """Return what the learner is to train on."""
        calls = weighted_calls(batch.groups, batch.advantages)
        if self._spec.rollouts.credit == "state":  # Most weigh 0, and there is no KL term.
            calls = [each for each in calls if each.advantage]
        elif self._spec.grpo.refills:
            teaching = batch.teaching_groups
            calls = [each for each in calls if each.group in teaching]
        return calls + self._recalled_calls(batch.recalls)

    def remember(self, batch: Batch) -> None:
        """Add the batch to the graph."""
        self._graph.add(each for of_group in batch.trajectories for each in of_group if each is not None)
        if self._spec.grpo.updates_per_step > 1:
            self._graph.keep_contexts(each for group in batch.groups for each in group)

    def replays(self) -> list[list[WeightedCall]]:
        """Return the calls for each of the step's further updates."""
        updates, seed = self._spec.grpo.updates_per_step - 1, derive_seed(self._seed, "replay")
        drawn = replay_batches(self._graph, self._spec.rollouts.turn_discount, updates, seed)
        return [calls for each in drawn if (calls := self._recalled_calls(each))]

    def own_rollouts(self, batch: Batch) -> list[Group]:
        """Return each group's rollouts that the model played alone, which are what the curves are of."""
        return [group[: self._rates.count(0.0)] for group in batch.groups]

    def _extend(self, batch: Batch, scenarios: Sequence[Scenario]) -> None:
        self._add(batch, self._play_groups(scenarios))

    def _add(self, batch: Batch, groups: list[Group]) -> None:
        rollouts, scale = self._spec.rollouts, self._spec.grpo.scale_rewards
        batch.groups += groups
        if rollouts.credit == "episode":
            batch.advantages = compute_advantages(batch.groups, scale, rollouts.turn_discount)
            return
        batch.trajectories += [trace(self._runner.task, group) for group in groups]
        batch.advantages, batch.recalls = credit_by_state(
            self._graph, batch.groups, batch.trajectories, scale, rollouts.turn_discount
        )

    def _play_groups(self, scenarios: Sequence[Scenario]) -> list[Group]:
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
        task, size, graph = self._runner.task, self._spec.grpo.group_size, self._graph.without_contexts()
        latest = groups
        for number in range(self._spec.rollouts.search_rounds):
            traced = [[each for each in trace(task, episodes) if each] for episodes in latest]
            graph.add(each for of_group in traced for each in of_group)
            explorer = Explorer(task, graph, [1.0], derive_seed(self._seed, "search", number))
            groups = [
                group
                for group, paths in zip(groups, traced, strict=True)
                if paths and _is_unrewarded(group) and explorer.can_reach_untried(paths[0].moves[0].state)
            ]
            if not groups:
                return
            cases = [group[0].scenario for group in groups for _ in range(size)]
            played = self._play(self._giving(explorer.reply), cases, EXPLORATION)
            latest = [played[start : start + size] for start in range(0, len(played), size)]
            for group, more in zip(groups, latest, strict=True):
                group += [each for each in more if self._is_same_case(each, group)]

    def _add_expert(self, groups: list[list[Episode]]) -> None:
        """Play the expert wherever no rollout succeeded. Its episode joins if it earns more than all."""
        task = self._runner.task
        failing = [each for each in groups if scored_rewards(each) and not any(one.success for one in each)]
        if not failing:
            return
        expert = scripted_policy("expert", task, self._seed)

        def expert_reply(request: Request) -> str | None:
            (reply,) = expert.reply([request])
            return reply.text if isinstance(reply, Reply) else None

        played = self._play(self._giving(expert_reply), [each[0].scenario for each in failing], EXPERT)
        for group, episode in zip(failing, played, strict=True):
            is_experts = all(turn.player == EXPERT for turn in episode.own_turns)
            is_comparable = is_experts and self._is_same_case(episode, group)
            if is_comparable and episode.reward is not None and episode.reward > max(scored_rewards(group)):
                group.append(episode)

    def _is_same_case(self, episode: Episode, group: Group) -> bool:
        """A server that ignores seeds may give another case to an episode that is played later."""
        case, *cases = (self._runner.task.fingerprint(e.first_observation or {}) for e in (episode, *group))
        return case in cases

    def _recalled_calls(self, recalls: list[Recall]) -> list[WeightedCall]:
        """A reply that is not legal this time, though the prompt is the same, is left out."""
        if self._spec.rollouts.reasoning_tokens:  # Old reasoning is not what made the action good.
            return []
        legal = self._runner.task.constraint
        requests = [
            Request(each.prompt, each.observation, seed=index, constraint=legal and legal(each.observation))
            for index, each in enumerate(recalls)
        ]
        replies = self._giving(lambda request: recalls[request.seed].reply).reply(requests) if recalls else []
        return [
            WeightedCall(reply, each.weight, each.group)
            for each, reply in zip(recalls, replies, strict=True)
            if isinstance(reply, Reply) and reply.is_exploration
        ]

    def _giving(self, reply: Callable[[Request], str | None]) -> ModelPolicy:
        return replace(self._policy, explore=reply)


def _is_unrewarded(group: Group) -> bool:
    """Whether no rollout succeeded or, where success is not judged, all earned the same."""
    verdicts = [each.success for each in group if each.success is not None]
    return not any(verdicts) if verdicts else len(set(scored_rewards(group))) == 1


def _unscored(groups: Sequence[Group]) -> int:
    return sum(not scored_rewards(group) for group in groups)
