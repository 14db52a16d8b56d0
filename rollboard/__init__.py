"""Rollboard: train LLM agents with GRPO and find out whether it worked.

Two promises hold from each release on:

1. A program written against the public surface keeps working. Fields, flags and routes may be added, and
correcting a wrong result is no break. The surface is these names, the commands, routes and settings, the
codes of findings and alerts, metric names and the pages' links.
2. Stored data opens, whole, in every later release. A store written by a newer one is refused, untouched.

Everything under `rollboard.backend`, `rollboard.pages` and `rollboard.storage` is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rollboard.backend.core.errors import BadInput, NotFound, RollboardError, RunnerUnreachable

# Every command imports this package, so the rest loads on first use.
_MODULES = {
    "backend.integrations.attach.callback": {"RollboardCallback": "RollboardCallback"},
    "backend.integrations.attach.run_log": {"init": "init", "log": "log"},
    "backend.client.notebook.calls": {"evaluate": "evaluate", "train": "train"},
    "backend.training.agent": {"Agent": "Agent"},
    "backend.client.public": {"Client": "Client"},
    "backend.envs.environment": {"InvalidAction": "InvalidAction"},
    "backend.envs.graders.math": {"math_is_right": "is_right"},
    "backend.envs.plugins.declarations": {
        name: name for name in ("AgentTask", "DatasetTask", "EnvironmentTask", "Step")
    },
}

if TYPE_CHECKING:
    from rollboard.backend.client.notebook.calls import evaluate, train
    from rollboard.backend.client.public import Client
    from rollboard.backend.envs.environment import InvalidAction
    from rollboard.backend.envs.graders.math import is_right as math_is_right
    from rollboard.backend.envs.plugins.declarations import AgentTask, DatasetTask, EnvironmentTask, Step
    from rollboard.backend.integrations.attach.callback import RollboardCallback
    from rollboard.backend.integrations.attach.run_log import init, log
    from rollboard.backend.training.agent import Agent
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Agent",
    "AgentTask",
    "BadInput",
    "Client",
    "DatasetTask",
    "EnvironmentTask",
    "InvalidAction",
    "NotFound",
    "RollboardCallback",
    "RollboardError",
    "RunnerUnreachable",
    "Step",
    "evaluate",
    "init",
    "log",
    "math_is_right",
    "train",
]
