"""From a command's TASK and flags to a run's settings."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rollboard.backend.client import Client
from rollboard.backend.errors import BadInput
from rollboard.backend.spec import NAMED_POLICIES
from rollboard.backend.spec_building import nest, override
from rollboard.backend.spec_files import parse_json_object, parse_settings, read_spec_file
from rollboard.backend.urls import is_address

TaskArgument = Annotated[
    str, typer.Argument(metavar="TASK", help="A task's name, an OpenEnv server's URL, or a YAML spec file.")
]
Endpoint = Annotated[str | None, typer.Option(help="An OpenEnv server to use instead of the task's own.")]
Reset = Annotated[str | None, typer.Option(metavar="JSON", help="Reset arguments, when TASK is a URL.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as grpo.beta=0.1.")
]


def gather(
    client: Client, task: str, flags: dict[str, Any], settings: list[str] | None, reset: str | None = None
) -> dict[str, Any]:
    """Flags override `--set`, which overrides the file."""
    if reset is not None:
        flags = {**flags, "definition.scenarios": [_scenario(reset)]}
    given = nest({key: value for key, value in flags.items() if value is not None})
    values = _task_values(task, [each.name for each in client.tasks()])
    return _with_absolute_folders(override(override(values, parse_settings(settings or [])), given))


def absolute(reference: Any) -> Any:
    """The runner has another working folder than this command."""
    is_folder = isinstance(reference, str) and os.path.isdir(reference)  # noqa: PTH112
    return str(Path(reference).absolute()) if is_folder and reference not in NAMED_POLICIES else reference


def _scenario(reset: str) -> dict[str, Any]:
    arguments = parse_json_object(reset, "--reset")
    if "seed" not in arguments:
        return {"reset": arguments}
    seed = arguments.pop("seed")  # Every reset gets a seed of its own, so this one is where they begin.
    if type(seed) is not int or not 0 <= seed < 10**15:
        raise BadInput("--reset: seed must be a whole number, 0 or more.")
    return {"reset": arguments, "train_seeds": f"{seed}-{seed + 63}"}


def _task_values(task: str, bundled: list[str]) -> dict[str, Any]:
    if task in bundled or "://" in task:
        return {"task": task}
    if os.path.exists(task) or task.lower().endswith((".yaml", ".yml", ".json")):  # noqa: PTH110
        return read_spec_file(Path(task))
    if is_address(task):
        return {"task": task}
    raise BadInput(
        f"task: there is no task or spec file of that name. Choose from: {', '.join(bundled)}; or give a URL."
    )


def _with_absolute_folders(values: dict[str, Any]) -> dict[str, Any]:
    if "model" in values:
        values["model"] = absolute(values["model"])
    section = values.get("evaluation")
    if isinstance(section, dict) and isinstance(policies := section.get("policies"), list):
        section["policies"] = [absolute(each) for each in policies]
    return values
