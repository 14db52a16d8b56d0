"""Policies that follow a script instead of a model: random legal actions, and a task's expert."""

import random

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy, Policy
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.task import RandomReply, Task


def seeded_policy(write: RandomReply, seed: int) -> FunctionPolicy:
    """Return a policy that calls `write` with a generator seeded from `seed` and the request's seed."""
    return FunctionPolicy(
        lambda request: write(request.observation, random.Random(derive_seed(seed, request.seed)))
    )


def get_random_reply(task: Task) -> RandomReply:
    """Return the task's function for random legal replies. Raises `BadInput` if it has none."""
    if task.random_reply is None:
        raise BadInput(f"The task {task.name} has no random legal actions.")
    return task.random_reply


def scripted_policy(name: str, task: Task, seed: int) -> Policy:
    """Return the random policy if `name` is "random", and otherwise the task's expert.

    Raises `BadInput` if the task lacks it.
    """
    if name == "random":
        return seeded_policy(get_random_reply(task), seed)
    if (expert := task.expert) is None:
        raise BadInput(f"The task {task.name} has no expert.")
    return FunctionPolicy(lambda request: expert(request.observation)) if callable(expert) else expert
