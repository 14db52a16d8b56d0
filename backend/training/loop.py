"""The GRPO training loop: choose cases, play them, weigh the replies, learn, check."""

import random
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.policy import Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.advantages import (
    ESTIMATORS,
    Advantage,
    Group,
    weighted_calls,
)
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.metrics import rollout_metrics
from rollboard.backend.training.models.policy import ModelPolicy

T = TypeVar("T")


class LoopCallbacks(Protocol):
    """What the loop asks its owner to do around each step. A job's are in `jobs.grpo`."""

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
) -> None:
    """Train from the learner's current step to its last, or until the callbacks ask to stop.

    In a distributed run every rank runs this loop, and all of them make the same update.
    """
    grpo, last_step = spec.grpo, learner.config.max_steps
    batches = scenario_batches(scenarios, grpo.prompts_per_step, spec.seed, learner.config.shuffle_dataset)
    for step, batch in islice(enumerate(batches, start=1), learner.steps_done, last_step):
        started = time.perf_counter()
        groups = sample_groups(learner, runner, batch, spec, step)
        advantages = ESTIMATORS[spec.rollouts.credit](groups, grpo.scale_rewards, spec.rollouts.turn_discount)
        callbacks.record_episodes(step, groups, advantages)

        calls = weighted_calls(groups, advantages)
        if spec.rollouts.credit == "state" and not grpo.beta:  # Most weigh 0, and have no KL term either.
            calls = [each for each in calls if each.advantage]
        metrics = learner.step(calls) | rollout_metrics(groups)
        metrics["step_time"] = time.perf_counter() - started
        learner.log(metrics)
        callbacks.record_metrics(step, metrics)

        callbacks.validate(step)
        is_stopping = callbacks.should_stop()
        if is_stopping or step == last_step or step % grpo.checkpoint_every == 0:
            callbacks.save_checkpoint(step)
        if is_stopping:
            return


def scenario_batches(scenarios: Sequence[T], size: int, seed: int, shuffle: bool) -> Iterator[list[T]]:
    """Yield each step's scenarios, epoch after epoch, in the order of TRL's `RepeatSampler`.

    That sampler is not used, because it starts afresh on a resume and would repeat the first epoch.
    """
    generator, count = torch.Generator().manual_seed(seed), len(scenarios)
    while count >= size:
        order = torch.randperm(count, generator=generator).tolist() if shuffle else list(range(count))
        for start in range(0, count - size + 1, size):
            yield [scenarios[index] for index in order[start : start + size]]


def sample_groups(
    learner: Learner, runner: RolloutRunner, scenarios: Sequence[Scenario], spec: RunSpec, step: int
) -> list[Group]:
    """Play each scenario `group_size` times with the current policy.

    Sampling is seeded by the step's number, so a resumed run repeats an unbroken one. In a distributed run
    each rank plays its share, and every rank receives all groups.
    """
    world, size, seed = learner.world, spec.grpo.group_size, derive_seed(spec.seed, "step", step)
    torch.manual_seed(seed if world.is_main_process else derive_seed(seed, "member", world.rank))
    runner.watch.step = step  # Outages are recorded under it, and batch graders are told it.
    policy = ModelPolicy(
        learner.model,
        spec.sampling,
        runner.task.is_complete,
        sampler=learner.sampler(),
        read_ahead=learner.prefetch_reference,
        explore=partial(_explore, runner.task, spec.rollouts.exploration, seed),
    )
    own = [index for index in range(len(scenarios)) if world.owns(index)]
    episodes = runner.play(policy, [scenarios[index] for index in own for _ in range(size)])
    groups = {index: episodes[place * size : (place + 1) * size] for place, index in enumerate(own)}
    for others in world.gather(groups):
        groups = others | groups
    return [groups[index] for index in range(len(scenarios))]


def _explore(task: Task, share: float, seed: int, request: Request) -> str | None:
    """Return a random legal reply for that share of the turns, and None for the rest."""
    if not share or task.random_reply is None:
        return None
    rng = random.Random(derive_seed(seed, "explore", request.seed))
    return task.random_reply(request.observation, rng) if rng.random() < share else None
