"""The GRPO training loop: choose cases, play them, weigh the replies, learn, check."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import EXPERT, Scenario
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.advantages import Advantage, Group
from rollboard.backend.training.batches import BatchPlayer
from rollboard.backend.training.case_order import scenario_batches
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.metrics import rollout_metrics


class LoopCallbacks(Protocol):
    """What the loop asks its owner to do around each step. A job's are in `jobs.grpo`."""

    def take_groups(self, step: int) -> list[Group] | None:
        """Under `rollouts.ahead`, wait for the groups that a sampler played. None means a stop came first."""

    def record_episodes(
        self, step: int, groups: list[Group], advantages: list[list[Advantage | None]]
    ) -> None:
        """Record a step's episodes. Raising here drops the step before it has changed any weight."""

    def record_metrics(self, step: int, metrics: dict[str, float]) -> None: ...

    def validate(self, step: int) -> None:
        """Play the validation split if that is due, and keep the weights if they are the best so far."""

    def should_stop(self) -> bool: ...

    def save_checkpoint(self, step: int) -> None: ...


def train_loop(
    learner: Learner,
    runner: RolloutRunner,
    scenarios: Sequence[Scenario],
    spec: RunSpec,
    callbacks: LoopCallbacks,
    graph: StateGraph,
    visits: Sequence[int] | None = None,
) -> None:
    """Train from the learner's current step to its last, or until the callbacks ask to stop.

    `graph` gains each step's episodes if credit is by state. `visits` says how often play meets each case,
    for drawing refills. In a distributed run every rank runs this loop, and all make the same update.
    """
    grpo, last_step = spec.grpo, learner.config.max_steps
    steps = enumerate(scenario_batches(scenarios, spec), start=1)
    for step, cases in islice(steps, learner.steps_done, last_step):
        started = time.perf_counter()
        player = BatchPlayer(learner, runner, graph, spec, step)
        if not spec.rollouts.ahead:
            batch = player.play(cases, scenarios, visits)
        elif (groups := callbacks.take_groups(step)) is not None:
            batch = player.weigh(groups)
        else:
            callbacks.save_checkpoint(step - 1)
            return
        callbacks.record_episodes(step, batch.groups, batch.advantages)
        player.remember(batch)

        played = time.perf_counter()
        metrics = learner.step(player.calls(batch), player.replays())
        metrics |= batch.seconds | {"time/learning": time.perf_counter() - played}
        metrics |= rollout_metrics(batch.groups, player.own_rollouts(batch))
        if grpo.refills:
            metrics["groups/refills"] = float(len(batch.groups) - len(cases))
        if spec.rollouts.expert_joins:
            players = [turn.player for group in batch.groups for turn in group[-1].own_turns[:1]]
            metrics["groups/expert_joined"] = float(players.count(EXPERT))
        metrics["step_time"] = time.perf_counter() - started
        learner.log(metrics)
        callbacks.record_metrics(step, metrics)

        callbacks.validate(step)
        is_stopping = callbacks.should_stop()
        if is_stopping or step == last_step or step % grpo.checkpoint_every == 0:
            callbacks.save_checkpoint(step)
        if is_stopping:
            return
