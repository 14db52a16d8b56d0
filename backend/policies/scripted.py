"""Policies that are plain functions of the observation."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollboard.backend.episodes import JsonObject, Reply
from rollboard.backend.errors import BadInput
from rollboard.backend.policies.base import PolicyFailure, Request
from rollboard.backend.tasks.base import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FunctionPolicy:
    function: Callable[[JsonObject], str]

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self._reply_to(request) for request in requests]

    def _reply_to(self, request: Request) -> Reply | PolicyFailure:
        try:
            return Reply(text=self.function(request.observation))
        except Exception as error:
            logger.exception("A scripted policy raised")
            return PolicyFailure(f"The policy raised {type(error).__name__}: {error}")


def scripted_policy(name: str, task: Task, seed: int) -> FunctionPolicy:
    if name == "random":
        rng = random.Random(seed)
        return FunctionPolicy(lambda observation: task.random_reply(observation, rng))
    if task.expert is None:
        raise BadInput(f"The task {task.name} has no expert. Use random instead.")
    return FunctionPolicy(task.expert)
