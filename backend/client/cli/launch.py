"""Commands that start, stop and resume runs."""

from typing import Annotated, Any

import typer

from rollboard.backend.client.cli.comparing import print_comparison
from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.endpoints import note_dataset, print_choices
from rollboard.backend.client.cli.export import parse_target
from rollboard.backend.client.cli.output import JsonFlag, RunArgument, note, print_json, say
from rollboard.backend.client.cli.task_values import (
    Assignments,
    Endpoint,
    Reset,
    TaskArgument,
    build_changes,
    build_values,
)
from rollboard.backend.client.cli.waiting import wait_for
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home, runner_url
from rollboard.backend.schemas.choices import recorded_choices
from rollboard.backend.schemas.runs import Alert, Run

Model = Annotated[str | None, typer.Option(help="A Hub name, a folder, or an earlier run's id.")]
Dataset = Annotated[str | None, typer.Option(help="A Hub name, or a JSONL, CSV or Parquet file.")]
Preset = Annotated[str | None, typer.Option(help="cpu (the default) or gpu.")]
Name = Annotated[str | None, typer.Option(help="A label for the run.")]
Seed = Annotated[int | None, typer.Option(help="The run's seed.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run to its end.")]


def train(
    task: TaskArgument,
    steps: Annotated[int | None, typer.Option(help="Length in steps. 0 is the warm start alone.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Length in epochs.")] = None,
    seed: Seed = None,
    model: Model = None,
    preset: Preset = None,
    name: Name = None,
    endpoint: Endpoint = None,
    reset: Reset = None,
    dataset: Dataset = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Train with GRPO, then compare the policies on held-out cases."""
    flags = {"steps": steps, "epochs": epochs, "seed": seed, "model": model, "preset": preset, "name": name}
    flags |= {"endpoint": endpoint, "dataset.source": dataset}
    _launch("train", task, flags, settings, reset, wait, as_json)


def evaluate(
    task: TaskArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help="expert, random, base, a model, RUN, RUN:CHECKPOINT, FILE:FUNCTION, or an "
            "OpenAI-compatible URL#MODEL. Repeatable."
        ),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="Most held-out cases for each policy.")] = None,
    seed: Seed = None,
    model: Annotated[str | None, typer.Option(help="The model that the policy `base` stands for.")] = None,
    preset: Preset = None,
    name: Name = None,
    endpoint: Endpoint = None,
    reset: Reset = None,
    dataset: Dataset = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Play policies on the same held-out cases."""
    flags = {"seed": seed, "model": model, "preset": preset, "name": name, "endpoint": endpoint}
    chosen = {
        "evaluation.policies": policy or None,
        "evaluation.episodes": episodes,
        "dataset.source": dataset,
    }
    _launch("eval", task, {**flags, **chosen}, settings, reset, wait, as_json)


def stop(run: RunArgument, as_json: JsonFlag = False) -> None:
    """Stop a run, or cancel a waiting one. One that is training saves a checkpoint first."""
    with connect() as client:
        stopping = client.stop(run)
    stopped = wait_for(stopping)
    if as_json:
        print_json(stopped)
    else:
        say(f"{stopped.id} {stopped.name}: {stopped.status}")


def resume(run: RunArgument, wait: Wait = False, as_json: JsonFlag = False) -> None:
    """Go on with a stopped, failed or lost run from its last whole checkpoint."""
    with connect() as client:
        resumed = client.resume(run)
    report_run(resumed, wait, as_json)


def clone(
    run: RunArgument,
    seed: Seed = None,
    name: Name = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Queue a new run with another run's settings."""
    with connect() as client:
        new_run = client.clone(run, build_changes(client, settings, seed=seed, name=name))
    report_run(new_run, wait, as_json)


def branch(
    start: Annotated[
        str, typer.Argument(metavar="RUN[:CHECKPOINT]", help="By default its checkpoint trained.")
    ],
    steps: Annotated[int | None, typer.Option(help="Length in steps.")] = None,
    name: Name = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a new run from a checkpoint, with the settings of that checkpoint's run."""
    with connect() as client:
        run, checkpoint = parse_target(client, start)
        new_run = client.branch(run, checkpoint, build_changes(client, settings, steps=steps, name=name))
    report_run(new_run, wait, as_json)


def note_if_no_runner() -> None:
    """Tell the user, if no runner is up, that a queued run will not start by itself."""
    if not runner_url(Home.from_environment()):
        note("It waits in the queue. Keep `rollboard serve` up for that to move by itself.")


def _launch(
    kind: str,
    task: str,
    flags: dict[str, Any],
    settings: list[str] | None,
    reset: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    with connect() as client:
        values = build_values(client, task, {**flags, "kind": kind}, settings, reset)
        run = client.submit(values)
        if (spec := run.own_spec) and spec.dataset.source:
            note_dataset(client, spec.model_dump(mode="json"))
            if spec.dataset.grader == "exact" and "grader" not in values.get("dataset", {}):
                note("A reply is right only if it is the answer exactly (dataset.grader=exact).")
        if spec and spec.preset == "gpu" and not client.queue().gpus:
            note("Warning: the runner has no GPU, so the gpu preset will run on its CPU, slowly.")
    report_run(run, wait, as_json)


def report_run(run: Run, wait: bool, as_json: bool) -> None:
    """Print a run's status and scores, after following it to its end if `wait`. Raises if it ended badly."""
    known = run.alerts
    print_choices(recorded_choices(run.provenance), note)
    _print_alerts(known)
    if wait:
        note(f"Following {run.id} {run.name}")
        run = wait_for(run)
    elif run.status == "queued":
        note_if_no_runner()
    if as_json:
        print_json(run)
    else:
        say(f"{run.id} {run.name}: {run.status}")
        if run.is_finished and (step := run.provenance.get("stopped_early_at")):
            note(f"Training ended at step {step}, since validation was solved or no longer improved.")
        if run.is_finished and run.held_out_episodes:
            with connect() as client:
                print_comparison(client.compare([run.id]))
        elif not run.is_finished:
            note(f"Follow it with: rollboard show {run.id} --wait")
    _print_alerts([alert for alert in run.alerts if alert not in known])
    if run.is_finished and run.status != "succeeded":
        raise RollboardError(run.error or f"The run was {run.status}.")


def _print_alerts(alerts: list[Alert]) -> None:
    for alert in alerts:
        note(f"Warning ({alert.code}): {alert.message} {alert.advice}".strip())
