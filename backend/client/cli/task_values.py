"""Building a run's settings from a command's TASK argument and flags."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rollboard.backend.client.cli.output import note
from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.config.building import nest, overlay, override, with_evaluation_temperature
from rollboard.backend.config.dataset import is_path
from rollboard.backend.config.files import parse_json_object, parse_settings, read_spec_bytes, read_spec_file
from rollboard.backend.config.references import is_script, runs_outside_code
from rollboard.backend.config.spec import NAMED_POLICIES
from rollboard.backend.config.warm_start import TRANSCRIPT_SUFFIXES
from rollboard.backend.core.errors import BadInput, VersionMismatch
from rollboard.backend.core.urls import is_address
from rollboard.backend.envs.data.text_files import json_rows

_DATASET_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")

TaskArgument = Annotated[
    str,
    typer.Argument(
        metavar="TASK",
        help="A task's name, FILE:NAME or a script from the tasks folder, an OpenEnv URL, "
        "SUITE:NAME such as gym:FrozenLake-v1, a spec file or a dataset file.",
    ),
]
Endpoint = Annotated[str | None, typer.Option(help="An OpenEnv server to use instead of the task's own.")]
Reset = Annotated[str | None, typer.Option(metavar="JSON", help="Reset arguments, when TASK is a URL.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as grpo.beta=0.1.")
]


def build_values(
    client: InspectorClient,
    task: str,
    flags: dict[str, Any],
    settings: list[str] | None,
    reset: str | None = None,
) -> dict[str, Any]:
    """Return the settings to send to the runner. Flags override `--set`, which overrides a spec file.

    `flags` is keyed by dotted setting names, and a None in it means that the flag was not given.
    """
    if reset is not None:
        flags = {**flags, "definition.scenarios": [_scenario_from_reset(reset)]}
    given = nest({key: value for key, value in flags.items() if value is not None})
    values = _task_values(client, task)
    merge = overlay if is_script(values.get("task")) else override  # A script may take steps and epochs.
    assigned = parse_settings(settings or [])
    if flags.get("kind") == "eval":  # Here, since a file's evaluation.temperature must give way to it.
        assigned = with_evaluation_temperature(assigned)
    return _with_runner_paths(client, merge(merge(values, assigned), given))


def build_changes(client: InspectorClient, settings: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Return the changes that `--set` and flags make, for a command that starts from a run's settings."""
    given = {key: value for key, value in flags.items() if value is not None}
    return _with_runner_paths(client, override(parse_settings(settings or []), given))


def absolute_if_folder(reference: Any) -> Any:
    """Make a reference to a local folder absolute, since the runner has another working directory."""
    is_folder = isinstance(reference, str) and os.path.isdir(reference)  # noqa: PTH112
    return str(Path(reference).absolute()) if is_folder and reference not in NAMED_POLICIES else reference


def _scenario_from_reset(reset: str) -> dict[str, Any]:
    arguments = parse_json_object(reset, "--reset")
    if "seed" not in arguments:
        return {"reset": arguments}
    seed = arguments.pop("seed")  # Every reset gets a seed of its own, so this one is where they begin.
    if type(seed) is not int or not 0 <= seed < 10**15:
        raise BadInput("--reset: seed must be a whole number, 0 or more.")
    return {"reset": arguments, "train_seeds": f"{seed}-{seed + 63}"}


def _task_values(client: InspectorClient, task: str) -> dict[str, Any]:
    if "://" in task or runs_outside_code(task) or is_script(task):
        return {"task": task}
    if task in (known := [each.name for each in client.known_tasks()]):
        return {"task": task}
    if task.lower().endswith(_DATASET_SUFFIXES) or (task.lower().endswith(".json") and _has_rows(Path(task))):
        return {"task": "dataset", "dataset": {"source": str(Path(task).absolute())}}
    if task.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise BadInput('task: a workbook is not read. Save its sheet as "CSV UTF-8", and give that file.')
    if task.endswith(".py"):
        raise BadInput(
            f"task: put the file in {client.tasks_folder().path}, and give FILE:NAME, or a script's name."
        )
    if os.path.exists(task) or task.lower().endswith((".yaml", ".yml", ".json")):  # noqa: PTH110
        return read_spec_file(Path(task))
    if is_address(task):
        return {"task": task}
    raise BadInput(
        f"task: there is no task or spec file of that name. Choose from: {', '.join(known)}; or give a URL."
    )


def _has_rows(path: Path) -> bool:
    """Tell a JSON dataset from a JSON spec, which is one object with no list at its top."""
    try:
        return path.is_file() and next(json_rows(path), None) is not None
    except (BadInput, OSError, UnicodeError):
        return read_spec_bytes(path).lstrip().startswith(b"[")


def _with_runner_paths(client: InspectorClient, values: dict[str, Any]) -> dict[str, Any]:
    if "model" in values:
        values["model"] = absolute_if_folder(values["model"])
    if isinstance(judge := values.get("judge"), dict) and "model" in judge:
        judge["model"] = absolute_if_folder(judge["model"])
    section = values.get("evaluation")
    if isinstance(section, dict) and isinstance(policies := section.get("policies"), list):
        section["policies"] = [absolute_if_folder(each) for each in policies]
    if isinstance(dataset := values.get("dataset"), dict):
        for key, source in dataset.items():
            if key in ("source", "held_out") and isinstance(source, str) and os.path.isfile(source):  # noqa: PTH113
                dataset[key] = _runner_path(client, Path(source).absolute())
    if isinstance(warm_start := values.get("warm_start"), dict):
        source = str(warm_start.get("source"))
        if source.lower().endswith(TRANSCRIPT_SUFFIXES) and (os.path.isfile(source) or not is_path(source)):  # noqa: PTH113
            warm_start["source"] = _runner_path(client, Path(source).absolute())
    return values


def _runner_path(client: InspectorClient, path: Path) -> str:
    """Return where the runner finds a file of ours, having uploaded it if the runner has none at its path."""
    if not (os.environ.get("ROLLBOARD_URL") and os.path.isfile(path)):  # noqa: PTH113
        return str(path)
    try:
        if client.has_dataset(str(path)):
            return str(path)
    except VersionMismatch:  # An older runner cannot say.
        return str(path)
    try:
        with path.open("rb") as file:
            kept = client.upload_dataset(file, path.name)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    note(f"Uploaded {path.name} to the runner, as {kept}")
    return kept
