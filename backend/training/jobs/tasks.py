"""A run's task, with its dataset read. It may load a user's code, so only child processes call it."""

from rollboard.backend.data.loading import load_splits
from rollboard.backend.home import Home
from rollboard.backend.spec import RunSpec
from rollboard.backend.tasks import limited, task_for
from rollboard.backend.tasks.base import Task
from rollboard.backend.user.loading import load_user_task
from rollboard.backend.user.references import is_user_reference


def load_task(spec: RunSpec, home: Home) -> Task:
    task = load_user_task(home, spec.task) if is_user_reference(spec.task) else task_for(spec)
    if task.configured is None:
        return limited(task, spec)
    splits = None if spec.dataset.source is None else load_splits(spec.dataset)
    return limited(task.configured(spec, splits), spec)
