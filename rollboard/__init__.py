"""Rollboard: train LLM agents with GRPO and find out whether it worked."""

from rollboard.backend.client import Client
from rollboard.backend.errors import BadInput, NotFound, RollboardError, RunnerUnreachable

__all__ = ["BadInput", "Client", "NotFound", "RollboardError", "RunnerUnreachable"]
