"""Policies that are plain functions of a request."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollboard.backend.episodes import Reply
from rollboard.backend.errors import BadInput
from rollboard.backend.policies.base import PolicyFailure, Request
from rollboard.backend.seeds import derive_seed
from rollboard.backend.tasks.base import RandomReply, Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FunctionPolicy:
    function: Callable[[Request], str]
    gains_from_batches = False

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self._reply_to(request) for request in requests]

    def _reply_to(self, request: Request) -> Reply | PolicyFailure:
        try:
            return Reply(text=self.function(request))
        except Exception as error:
            logger.exception("A scripted policy raised")
            return PolicyFailure(f"The policy raised {type(error).__name__}: {error}")


def seeded_policy(write: RandomReply, seed: int) -> FunctionPolicy:
    return FunctionPolicy(
        lambda request: write(request.observation, random.Random(derive_seed(seed, request.seed)))
    )


def random_writer(task: Task) -> RandomReply:
    if task.random_reply is None:
        raise BadInput(f"The task {task.name} has no random legal actions.")
    return task.random_reply


def scripted_policy(name: str, task: Task, seed: int) -> FunctionPolicy:
    if name == "random":
        return seeded_policy(random_writer(task), seed)
    if (expert := task.expert) is None:
        raise BadInput(f"The task {task.name} has no expert.")
    return FunctionPolicy(lambda request: expert(request.observation))
