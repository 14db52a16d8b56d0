"""Finding the suite that a task's name refers to, and building its task."""

from functools import partial
from importlib import import_module

from rollboard.backend.config.checks import require_package
from rollboard.backend.config.references import SUITES
from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.plugins.building import DEFAULT_LIMITS, Limits
from rollboard.backend.envs.plugins.calling import TimeLimit, failure_report
from rollboard.backend.envs.task import Task

_LOAD_LIMIT = TimeLimit(600)


def load_suite_task(reference: str, limits: Limits = DEFAULT_LIMITS) -> Task:
    """Build the task `SUITE:NAME`. Raises BadInput if its package is missing or it cannot be played."""
    suite, _, name = reference.partition(":")
    package = SUITES[suite]
    require_package(package, "task", suite)
    try:
        module = import_module(f"{__package__}.{package}_tasks")
        task: Task = _LOAD_LIMIT.call(partial(module.make_task, reference, name, limits))
    except BadInput as error:
        raise BadInput(f"task: {reference}: {error}") from None
    except USER_ERRORS as error:
        raise BadInput(failure_report(f"Loading {reference}", error)) from None
    return task
