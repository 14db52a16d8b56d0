"""Finding the suite that a task's name refers to, and building its task."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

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
    if find_spec(package := SUITES[suite]) is None:
        raise BadInput(
            f"task: the runner lacks the package {package}. Install Rollboard with its {suite} extra: "
            f'pip install ".[{suite}]" in a checkout, or pip install "rollboard[{suite}] @ URL".'
        )
    try:
        module = import_module(f"{__package__}.{package}_tasks")
        task: Task = _LOAD_LIMIT.call(partial(module.make_task, reference, name, limits))
    except BadInput as error:
        raise BadInput(f"task: {reference}: {error}") from None
    except USER_ERRORS as error:
        raise BadInput(failure_report(f"Loading {reference}", error)) from None
    return task
