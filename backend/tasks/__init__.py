"""The bundled tasks."""

from rollboard.backend.errors import BadInput
from rollboard.backend.tasks.bank import BANK
from rollboard.backend.tasks.base import Task

TASKS = {task.name: task for task in (BANK,)}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise BadInput(f"task: there is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    return TASKS[name]
