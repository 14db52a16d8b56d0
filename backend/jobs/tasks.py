"""A run's task, with its dataset read. It may load heavy libraries, so only child processes call it."""

from importlib import import_module

from rollboard.backend.home import Home
from rollboard.backend.spec import RunSpec
from rollboard.backend.tasks import limited, task_for
from rollboard.backend.tasks.base import Task


def load_task(spec: RunSpec, home: Home) -> Task:
    task = task_for(spec)
    if task.configured is None:
        return task
    splits = None
    if spec.dataset.source is not None:
        splits = import_module("rollboard.backend.data.loading").load_splits(spec.dataset)  # TEMPORARY
    return limited(task.configured(spec, splits), spec)
