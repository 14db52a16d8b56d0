"""Rebuilding, from an export's agent file, as much of its task as an agent needs."""

from typing import Any

from rollboard.backend.config.references import is_suite_task, runs_outside_code
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Message
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.envs.data.questions import build_question_task
from rollboard.backend.envs.plugins.building import build_task
from rollboard.backend.envs.plugins.declarations import EnvironmentTask
from rollboard.backend.envs.plugins.loading import load_user_task
from rollboard.backend.envs.plugins.url_functions import load_functions
from rollboard.backend.envs.registry import apply_rollout_settings, resolve_task
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.envs.task import Task
from rollboard.backend.schemas.agent_file import AgentFile, PlainTask


def describe_plainly(spec: RunSpec, home: Home) -> PlainTask | None:
    """Return a user's task as data, or None if it cannot be. This runs the user's code."""
    if not runs_outside_code(spec.task) or is_suite_task(home, spec.task):
        return None
    try:
        plain = load_user_task(home, spec).plain
    except BadInput:  # The weights can still be exported, and the agent will look for the file again.
        return None
    return None if plain is None or (spec.rollouts.constrained and plain.legal_replies is None) else plain


def rebuild_task(file: AgentFile, home: Home) -> Task:
    """Return a task with the prompt, parser and constraint that the export was trained with.

    Code is never taken from an export: a task that needs some finds it in this machine's tasks folder.
    """
    spec, plain = file.spec, file.plain_task
    if spec.definition is not None:
        return resolve_task(spec, file.description, functions=load_functions(home, spec))
    if (
        spec.task == "dataset"
        or (spec.task == "math" and spec.dataset.system)
        or (plain and plain.asks_questions)
    ):
        system = [Message(role="system", content=spec.dataset.system)] if spec.dataset.system else []
        fields: dict[str, Any] = {
            "name": spec.task,
            "description": "",
            "rewards": {},
            "success": None,
            "presets": {},
        }
        return build_question_task({"train": [], "validation": [], "held_out": []}, system, **fields)
    if plain is not None:
        fields = plain.model_dump(exclude={"asks_questions"})
        return apply_rollout_settings(
            build_task(spec.task, EnvironmentTask(environment=object, **fields)), spec
        )
    if is_suite_task(home, spec.task):
        return apply_rollout_settings(load_suite_task(spec.task), spec)
    if runs_outside_code(spec.task):
        return apply_rollout_settings(load_user_task(home, spec), spec)
    return resolve_task(spec)
