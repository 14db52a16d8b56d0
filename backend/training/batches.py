"""One step's batch: its groups are played and weighed, and refilled if some of them teach nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Reply, Scenario
from rollboard.backend.core.policy import Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.advantages import (
    Advantage,
    Group,
    WeightedCall,
    compute_advantages,
    scored_rewards,
    weighted_calls,
)
from rollboard.backend.training.case_order import draw_spares
from rollboard.backend.training.credit.graph import StateGraph, Trajectory, trace
from rollboard.backend.training.credit.replay import replay_batches
from rollboard.backend.training.credit.turns import Recall, credit_by_state
from rollboard.backend.training.groups import GroupPlayer, PolicySource

_NO_WEIGHT = 1e-6  # Equal rewards can differ from their mean by rounding.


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
    """Plays one step's batch, and turns it into what the learner trains on."""

    def __init__(
        self, source: PolicySource, runner: RolloutRunner, graph: StateGraph, spec: RunSpec, step: int
    ) -> None:
        self._runner, self._graph, self._spec = runner, graph, spec
        self._groups = GroupPlayer(source, runner, graph, spec, step)

    def play(
        self, scenarios: Sequence[Scenario], spares: Sequence[Scenario], visits: Sequence[int] | None = None
    ) -> Batch:
        """Play a group of each scenario, and within `grpo.refills` a spare for each that teaches nothing."""
        batch, wanted = Batch(), len(scenarios)
        self._extend(batch, scenarios)
        if budget := self._spec.grpo.refills * wanted:
            fresh = draw_spares(spares, scenarios, budget, visits, derive_seed(self._groups.seed, "refill"))
            # Groups that a server's failure left unscored are not ties, and more would fare no better.
            while fresh and (missing := wanted - len(batch.teaching_groups) - _unscored(batch.groups)) > 0:
                self._extend(batch, fresh[:missing])
                del fresh[:missing]
        batch.seconds = self._groups.seconds()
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
        updates, seed = self._spec.grpo.updates_per_step - 1, derive_seed(self._groups.seed, "replay")
        drawn = replay_batches(self._graph, self._spec.rollouts.turn_discount, updates, seed)
        return [calls for each in drawn if (calls := self._recalled_calls(each))]

    def own_rollouts(self, batch: Batch) -> list[Group]:
        return self._groups.own_rollouts(batch.groups)

    def _extend(self, batch: Batch, scenarios: Sequence[Scenario]) -> None:
        self._add(batch, self._groups.play(scenarios))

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

    def _recalled_calls(self, recalls: list[Recall]) -> list[WeightedCall]:
        """A reply that is not legal this time, though the prompt is the same, is left out."""
        if self._spec.rollouts.reasoning_tokens:  # Old reasoning is not what made the action good.
            return []
        legal = self._runner.task.constraint
        requests = [
            Request(each.prompt, each.observation, seed=index, constraint=legal and legal(each.observation))
            for index, each in enumerate(recalls)
        ]
        policy = self._groups.giving(lambda request: recalls[request.seed].reply)
        replies = policy.reply(requests) if recalls else []
        return [
            WeightedCall(reply, each.weight, each.group)
            for each, reply in zip(recalls, replies, strict=True)
            if isinstance(reply, Reply) and reply.is_exploration
        ]


def _unscored(groups: Sequence[Group]) -> int:
    return sum(not scored_rewards(group) for group in groups)
