"""The bundled tasks, and the one that a URL gives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import is_address
from rollboard.backend.envs.data.task import DATASET
from rollboard.backend.envs.presets import URL_PRESETS
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.tasks.audit.task import AUDIT
from rollboard.backend.envs.tasks.bank.task import BANK
from rollboard.backend.envs.tasks.bank_calls.task import BANK_CALLS
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.envs.tasks.math.task import MATH
from rollboard.backend.envs.tasks.maze.task import MAZE
from rollboard.backend.envs.url.task import url_task
from rollboard.backend.schemas.endpoints import Description, RewardHabits
from rollboard.backend.schemas.runs import TaskInfo

OTHER_TASKS = "or give a URL, or FILE:NAME from the tasks folder"
TASKS = {task.name: task for task in (BANK, BANK_CALLS, AUDIT, FLATMATE, MAZE, MATH, DATASET)}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise BadInput(f"task: there is no task {name!r}. Choose from: {', '.join(TASKS)}; {OTHER_TASKS}.")
    return TASKS[name]


def presets_for(task: str) -> Mapping[str, Mapping[str, Any]]:
    return URL_PRESETS if is_address(task) else find_task(task).presets


def task_for(
    spec: RunSpec, description: Description | None = None, habits: RewardHabits | None = None
) -> Task:
    """Without a description, a URL task knows its scenarios and its prompt but not its actions."""
    if spec.definition is None:
        return limited(find_task(spec.task), spec)
    description = description or Description(url=spec.task)
    return limited(url_task(spec.definition, description, habits or RewardHabits()), spec)


def limited(task: Task, spec: RunSpec) -> Task:
    return replace(task, max_turns=spec.rollouts.max_turns or task.max_turns)


def overlap(task: Task) -> int:
    """How many validation and held-out cases are also training cases."""
    trained_on = set(map(task.identity, task.train))
    return sum(task.identity(each) in trained_on for each in (*task.validation, *task.held_out))


def task_info(task: Task) -> TaskInfo:
    return TaskInfo(
        name=task.name,
        description=task.description,
        scenarios={
            "train": len(task.train),
            "validation": len(task.validation),
            "held_out": len(task.held_out),
        },
        has_expert=task.expert is not None,
        presets={name: dict(values) for name, values in task.presets.items()},
        has_random=task.random_reply is not None,
        modes=list(task.modes),
        takes_endpoint=task.takes_endpoint,
        dataset=task.dataset,
        overlap=overlap(task),
    )
