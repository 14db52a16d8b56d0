"""Import a file from the tasks folder, and find its tasks and policies. This runs the user's code."""

import inspect
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from rollboard.backend.config.references import resolve_reference
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import Policy
from rollboard.backend.envs.plugins.building import DEFAULT_LIMITS, Limits, UserPolicy, build_task
from rollboard.backend.envs.plugins.calling import TimeLimit, failure_report
from rollboard.backend.envs.plugins.declarations import Declaration
from rollboard.backend.envs.registry import task_info
from rollboard.backend.envs.task import Task
from rollboard.backend.schemas.tasks import TaskFile

# Above a probe's limit, which the file has met: a job's machine may be busy, or have cold caches.
_IMPORT_LIMIT = TimeLimit(600)


def describe_file(path: Path) -> TaskFile:
    """Import a file and list what it defines. Raises BadInput, with the traceback, if it crashes."""
    module = _import_file(path)
    return TaskFile(
        name=path.name,
        tasks=[task_info(_build(path, name, each)) for name, each in _find_tasks(module).items()],
        policies=[f"{path.stem}:{name}" for name in _find_policies(module)],
        functions=[f"{path.stem}:{name}" for name in _find_functions(module)],
    )


def load_user_task(home: Home, spec: RunSpec) -> Task:
    """Load the task that the spec names as `FILE:NAME`, with the spec's time limits."""
    path, name = resolve_reference(home, spec.task)
    if name not in (found := _find_tasks(_import_file(path))):
        raise BadInput(f"{path.name} no longer defines the task {name}.")
    return _build(path, name, found[name], Limits.of(spec))


def load_policy(home: Home, reference: str, spec: RunSpec) -> Policy:
    """Load the policy function that `FILE:NAME` refers to."""
    path, name = resolve_reference(home, reference)
    if name not in (found := _find_policies(_import_file(path))):
        raise BadInput(f"{path.name} no longer defines the policy {name}.")
    return UserPolicy(found[name], Limits.of(spec).function)


def load_function(home: Home, reference: str) -> Callable[..., Any]:
    """Load the function that `FILE:NAME` refers to."""
    path, name = resolve_reference(home, reference)
    if name not in (found := _find_functions(_import_file(path))):
        raise BadInput(f"{path.name} no longer defines the function {name}.")
    return found[name]


@cache
def _import_file(path: Path) -> ModuleType:
    # Last on the path, and under a name of its own, so that a file called math.py shadows nothing.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True  # A cached one may outlive an edit made within the same second.
    spec = spec_from_file_location(f"rollboard_task_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        with chdir(path.parent):
            _IMPORT_LIMIT.call(partial(spec.loader.exec_module, module))
    except USER_ERRORS as error:
        raise BadInput(failure_report(f"Importing {path.name}", error)) from None
    return module


def _build(path: Path, name: str, declaration: Declaration, limits: Limits = DEFAULT_LIMITS) -> Task:
    try:
        with chdir(path.parent):  # Rows may be read lazily.
            task: Task = _IMPORT_LIMIT.call(partial(build_task, f"{path.stem}:{name}", declaration, limits))
            return task
    except BadInput as error:
        raise BadInput(f"{path.stem}:{name}: {error}") from None
    except USER_ERRORS as error:
        raise BadInput(failure_report(f"Reading {path.stem}:{name}", error)) from None


def _find_tasks(module: ModuleType) -> dict[str, Declaration]:
    return {name: each for name, each in vars(module).items() if isinstance(each, Declaration)}


def _find_functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    """Return the file's own public functions. What it has imported cannot be named in a spec."""
    return {
        name: each
        for name, each in vars(module).items()
        if inspect.isfunction(each) and each.__module__ == module.__name__ and not name.startswith("_")
    }


def _find_policies(module: ModuleType) -> dict[str, Callable[..., Any]]:
    """Return the functions whose first parameter is `messages`."""
    return {
        name: each
        for name, each in _find_functions(module).items()
        if list(inspect.signature(each).parameters)[:1] == ["messages"]
    }
