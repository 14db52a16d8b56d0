"""Loading a run's task. It may import a user's code, so only child processes do it."""

import logging

from rollboard.backend.config.references import is_suite_task, is_user_reference, runs_outside_code
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.envs.data.loading import load_dataset
from rollboard.backend.envs.plugins.building import Limits
from rollboard.backend.envs.plugins.calling import exit_when_stuck
from rollboard.backend.envs.plugins.loading import load_user_task
from rollboard.backend.envs.plugins.url_functions import load_functions
from rollboard.backend.envs.registry import apply_rollout_settings, resolve_task
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.envs.task import Task
from rollboard.backend.schemas.datasets import DatasetPreview
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import JobOrder

logger = logging.getLogger(__name__)


def watch_user_code(order: JobOrder, folder: RunFolder) -> None:
    """If the order names users' code, end this process should that get stuck. The watchdog then says why."""
    spec = order.spec
    functions = spec.definition.functions if spec.definition else []
    if any(
        map(runs_outside_code, (spec.task, spec.warm_start.source, *spec.evaluation.policies, *functions))
    ):
        seconds = max(
            spec.code_timeout_seconds, spec.endpoint_timeout_seconds, spec.rollouts.agent_timeout_seconds
        )
        exit_when_stuck(folder.exit_reason(order.attempt), seconds)


def load_task(spec: RunSpec, home: Home) -> Task:
    """Return the spec's task, bundled or a user's, with its dataset read and its rollout settings applied."""
    task, preview = load_task_and_preview(spec, home)
    for note in preview.notes() if preview else ():
        logger.warning("%s", note)
    return task


def load_url_task(spec: RunSpec, home: Home, preflight: Preflight) -> Task:
    """Return a URL task with its functions, and with what the preflight learnt of its server."""
    return resolve_task(spec, preflight.description, preflight.rewards, load_functions(home, spec))


def load_task_and_preview(spec: RunSpec, home: Home) -> tuple[Task, DatasetPreview | None]:
    if spec.definition is not None:
        task = resolve_task(spec, functions=load_functions(home, spec))
    elif is_suite_task(home, spec.task):
        task = load_suite_task(spec.task, Limits.of(spec))
    else:
        task = load_user_task(home, spec) if is_user_reference(spec.task) else resolve_task(spec)
    if task.configure is None:
        return apply_rollout_settings(task, spec), None
    splits, preview = (None, None) if spec.dataset.source is None else load_dataset(spec.dataset)
    return apply_rollout_settings(task.configure(spec, splits), spec), preview
