"""Commands that start and stop runs."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rollboard.backend.cli.connection import connect
from rollboard.backend.cli.output import JsonFlag, RunArgument, note, print_json, say
from rollboard.backend.cli.results import print_comparison
from rollboard.backend.cli.waiting import wait_for
from rollboard.backend.client import runner_url
from rollboard.backend.errors import BadInput, RollboardError
from rollboard.backend.home import Home
from rollboard.backend.spec import NAMED_POLICIES
from rollboard.backend.spec_building import nest, override
from rollboard.backend.spec_files import parse_settings, read_spec_file

TaskArgument = Annotated[str, typer.Argument(metavar="TASK", help="A task's name, or a YAML spec file.")]
Model = Annotated[str | None, typer.Option(help="A Hub name, a folder, or an earlier run's id.")]
Preset = Annotated[str | None, typer.Option(help="cpu (the default) or gpu.")]
Name = Annotated[str | None, typer.Option(help="A label for the run.")]
Seed = Annotated[int | None, typer.Option(help="The run's seed.")]
Endpoint = Annotated[str | None, typer.Option(help="An OpenEnv server to use instead of the bundled one.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as grpo.beta=0.1.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run to its end.")]


def train(
    task: TaskArgument,
    steps: Annotated[int | None, typer.Option(help="Length in steps.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Length in epochs.")] = None,
    seed: Seed = None,
    model: Model = None,
    preset: Preset = None,
    name: Name = None,
    endpoint: Endpoint = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Train with GRPO, then compare the policies on held-out cases."""
    flags = {"steps": steps, "epochs": epochs, "seed": seed, "model": model, "preset": preset, "name": name}
    _launch("train", task, {**flags, "endpoint": endpoint}, settings, wait, as_json)


def evaluate(
    task: TaskArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(help="expert, random, base, a model, RUN or RUN:CHECKPOINT. Repeatable."),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="Most held-out cases for each policy.")] = None,
    seed: Seed = None,
    model: Annotated[str | None, typer.Option(help="The model that the policy `base` stands for.")] = None,
    preset: Preset = None,
    name: Name = None,
    endpoint: Endpoint = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Play policies on the same held-out cases."""
    flags = {"seed": seed, "model": model, "preset": preset, "name": name, "endpoint": endpoint}
    chosen = {"evaluation.policies": policy or None, "evaluation.episodes": episodes}
    _launch("eval", task, {**flags, **chosen}, settings, wait, as_json)


def stop(run: RunArgument, as_json: JsonFlag = False) -> None:
    """Stop a run. One that is training saves a checkpoint first."""
    with connect() as client:
        stopping = client.stop(run)
    stopped = wait_for(stopping)
    if as_json:
        print_json(stopped)
    else:
        say(f"{stopped.id} {stopped.name}: {stopped.status}")


def _launch(
    kind: str, task: str, flags: dict[str, Any], settings: list[str] | None, wait: bool, as_json: bool
) -> None:
    given = nest({key: value for key, value in flags.items() if value is not None})
    with connect() as client:
        values = _task_values(task, [each.name for each in client.tasks()])
        values = {**override(override(values, parse_settings(settings or [])), given), "kind": kind}
        run = client.submit(_with_absolute_folders(values))
    if wait:
        note(f"Started {run.id} {run.name}")
        run = wait_for(run)
    elif run.status == "queued" and not runner_url(Home.from_environment()):
        note("It waits behind another run. Keep `rollboard serve` up for the queue to move by itself.")
    if as_json:
        print_json(run)
    else:
        say(f"{run.id} {run.name}: {run.status}")
        if run.status == "succeeded":
            with connect() as client:
                print_comparison(client.compare([run.id]))
        elif not run.is_finished:
            note(f"Follow it with: rollboard show {run.id}")
    for alert in run.alerts:
        note(f"Warning: {alert.message}")
    if run.is_finished and run.status != "succeeded":
        raise RollboardError(run.error or f"The run was {run.status}.")


def _task_values(task: str, bundled: list[str]) -> dict[str, Any]:
    if task in bundled:
        return {"task": task}
    if os.path.exists(task) or task.lower().endswith((".yaml", ".yml", ".json")):  # noqa: PTH110
        return read_spec_file(Path(task))
    raise BadInput(f"task: there is no task or spec file of that name. Choose from: {', '.join(bundled)}.")


def _with_absolute_folders(values: dict[str, Any]) -> dict[str, Any]:
    """The runner has another working folder than this command."""

    def absolute(reference: Any) -> Any:
        is_folder = isinstance(reference, str) and os.path.isdir(reference)  # noqa: PTH112
        return str(Path(reference).absolute()) if is_folder else reference

    if "model" in values:
        values["model"] = absolute(values["model"])
    section = values.get("evaluation")
    if isinstance(section, dict) and isinstance(policies := section.get("policies"), list):
        section["policies"] = [each if each in NAMED_POLICIES else absolute(each) for each in policies]
    return values
