"""Looking up the task that a run spec names.

`spec.task` is one of three things. The name of a bundled task is a key of `TASKS`: to add one, list it there.
A URL gives a task that `envs.url` builds from `spec.definition`. `FILE:NAME` is a user's task, which is not
handled here, because only child processes may load it (see `envs.plugins`). Nothing in this module reads a
dataset or runs a user's code, so the server can call it. Jobs call `training.jobs.tasks.load_task`, which
does both.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Scenario, Split
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import is_address
from rollboard.backend.envs.data.task import DATASET
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.tasks.audit.task import AUDIT
from rollboard.backend.envs.tasks.bank.task import BANK
from rollboard.backend.envs.tasks.bank_calls.task import BANK_CALLS
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.envs.tasks.math.task import MATH
from rollboard.backend.envs.tasks.maze.task import MAZE
from rollboard.backend.envs.tasks.maze_steps.task import MAZE_STEPS
from rollboard.backend.envs.url.task import URL_PRESETS, LoadedFunctions, url_task
from rollboard.backend.schemas.endpoints import Description, RewardHabits
from rollboard.backend.schemas.tasks import TaskInfo

TASKS = {task.name: task for task in (BANK, BANK_CALLS, AUDIT, FLATMATE, MAZE, MAZE_STEPS, MATH, DATASET)}


def find_task(name: str) -> Task:
    """Return the bundled task with this name, or raise BadInput."""
    if name not in TASKS:
        choices = f"{', '.join(TASKS)}; or give a URL, or FILE:NAME from the tasks folder"
        raise BadInput(f"task: there is no task {name!r}. Choose from: {choices}.")
    return TASKS[name]


def get_presets(task: str) -> Mapping[str, Mapping[str, Any]]:
    """Return the presets of a bundled task or of a URL task, given its name or URL."""
    return URL_PRESETS if is_address(task) else find_task(task).presets


def resolve_task(
    spec: RunSpec,
    description: Description | None = None,
    reward_profile: RewardHabits | None = None,
    functions: LoadedFunctions | None = None,
) -> Task:
    """Return the spec's bundled task or URL task, with the spec's rollout settings.

    The other arguments matter only to a URL task. Without a description, such a task knows its scenarios and
    its prompt but not its actions. Without `functions`, it plays as if the user had named none.
    """
    if spec.definition is None:
        return apply_rollout_settings(find_task(spec.task), spec)
    description = description or Description(url=spec.task)
    profile = reward_profile or RewardHabits()
    task = url_task(spec.definition, description, profile, spec.rollouts.constrained, functions)
    return apply_rollout_settings(task, spec)


def apply_rollout_settings(task: Task, spec: RunSpec) -> Task:
    """Return the task with the spec's scenarios, turn limit, prompt and constraint. It is idempotent."""
    settings, legal_replies = spec.rollouts, task.legal_replies
    task = replace(task, max_turns=settings.max_turns or task.max_turns)
    if settings.scenarios:
        task = _keep_scenarios(task, settings.scenarios)
    if settings.prompt == "state" and task.state_prompt is not None:
        task = replace(task, prompt=task.state_prompt)
    if not settings.constrained or legal_replies is None or task.constraint is not None:
        return task
    budget = settings.reasoning_tokens
    return replace(task, constraint=lambda seen: replace(legal_replies(seen), reasoning_tokens=budget))


def _keep_scenarios(task: Task, names: Sequence[str]) -> Task:
    splits = task.train, task.validation, task.held_out
    require_scenarios(task.name, names, _count_by_scenario(task))
    train, validation, held_out = ([each for each in split if each.name in names] for split in splits)
    return replace(task, train=train, validation=validation, held_out=held_out)


def require_scenarios(task: str, names: Sequence[str], known: Collection[str]) -> None:
    """Raise BadInput if a name is none of the task's scenarios. An unread dataset has none, and passes."""
    if known and (unknown := [name for name in names if name not in known]):
        choices = ", ".join(list(known)[:20])
        raise BadInput(f"rollouts.scenarios: {task} has no scenario {unknown[0]!r}. Choose from: {choices}.")


def _count_by_scenario(task: Task) -> dict[str, dict[Split, int]]:
    splits: dict[Split, Sequence[Scenario]] = {
        "train": task.train,
        "validation": task.validation,
        "held_out": task.held_out,
    }
    counts: dict[str, dict[Split, int]] = {}
    for split, cases in splits.items():
        for case in cases:
            counts.setdefault(case.name, dict.fromkeys(splits, 0))[split] += 1
    return counts


def count_overlap(task: Task) -> int:
    """Count the validation and held-out cases that are also training cases."""
    trained_on = set(map(task.identity, task.train))
    return sum(task.identity(each) in trained_on for each in (*task.validation, *task.held_out))


def task_info(task: Task) -> TaskInfo:
    """Summarise a task for the API and the launch form."""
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
        overlap=count_overlap(task),
        has_legal_replies=task.legal_replies is not None,
        has_state_prompt=task.state_prompt is not None,
        max_turns=task.max_turns,
        cases_by_scenario=_count_by_scenario(task),
    )
