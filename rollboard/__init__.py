"""Rollboard: train LLM agents with GRPO and find out whether it worked."""

from rollboard.backend.client import Client
from rollboard.backend.environments.base import InvalidAction
from rollboard.backend.errors import BadInput, NotFound, RollboardError, RunnerUnreachable
from rollboard.backend.graders.math import is_right as math_is_right
from rollboard.backend.user.declarations import AgentTask, DatasetTask, EnvironmentTask, Step

__all__ = [
    "AgentTask",
    "BadInput",
    "Client",
    "DatasetTask",
    "EnvironmentTask",
    "InvalidAction",
    "NotFound",
    "RollboardError",
    "RunnerUnreachable",
    "Step",
    "math_is_right",
]
