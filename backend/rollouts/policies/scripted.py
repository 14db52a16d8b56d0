"""Policies that are plain functions of a request."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.task import RandomReply, Task
from rollboard.backend.rollouts.policies.base import Policy, PolicyFailure, Request


@dataclass(frozen=True)
class FunctionPolicy:
    function: Callable[[Request], str]
    gains_from_batches = False

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self._reply_to(request) for request in requests]

    def _reply_to(self, request: Request) -> Reply | PolicyFailure:
        try:
            text = self.function(request)
        except USER_ERRORS as error:
            return PolicyFailure(crash_report("The policy", error))
        if not isinstance(text, str):
            return PolicyFailure(f"The policy returned {type(text).__name__}, and must return text.")
        return Reply(text=text.encode(errors="replace").decode())


def seeded_policy(write: RandomReply, seed: int) -> FunctionPolicy:
    return FunctionPolicy(
        lambda request: write(request.observation, random.Random(derive_seed(seed, request.seed)))
    )


def random_writer(task: Task) -> RandomReply:
    if task.random_reply is None:
        raise BadInput(f"The task {task.name} has no random legal actions.")
    return task.random_reply


def scripted_policy(name: str, task: Task, seed: int) -> Policy:
    if name == "random":
        return seeded_policy(random_writer(task), seed)
    if (expert := task.expert) is None:
        raise BadInput(f"The task {task.name} has no expert.")
    return FunctionPolicy(lambda request: expert(request.observation)) if callable(expert) else expert
