"""Commands that list the tasks, and show a run and its metrics."""

from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import (
    JsonFlag,
    RunArgument,
    note,
    print_file,
    print_json,
    print_table,
    say,
)
from rollboard.backend.config.building import flatten
from rollboard.backend.config.files import to_yaml
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.choices import choice_values, recorded_choices
from rollboard.backend.schemas.runs import Metrics
from rollboard.backend.schemas.tasks import TaskInfo


def tasks(as_json: JsonFlag = False) -> None:
    """List the tasks."""
    with connect() as client:
        found, folder = client.tasks(), client.tasks_folder()
    for file in folder.files:
        if file.problem or file.is_loading:
            note(f"Warning: {file.name} is left out. {file.problem or 'It is still being imported.'}")
    if as_json:
        return print_json(found, list[TaskInfo])
    rows = ([task.name, *task.scenarios.values(), task.description] for task in found)
    print_table(["task", "train", "validation", "held out", "description"], rows)
    if policies := [each for file in folder.files for each in file.policies]:
        say(f"Python policies: {', '.join(policies)}")
    for script in folder.scripts:
        say(f"Script {script.name} ({', '.join(script.parameters) or 'no parameters'}): {script.description}")
    return say(f"Your own tasks and scripts go in {folder.path}")


def show(
    run: RunArgument,
    log: Annotated[bool, typer.Option("--log", help="Print the end of the job's log instead.")] = False,
    spec: Annotated[
        bool, typer.Option("--spec", help="Print the spec instead, as YAML to run again.")
    ] = False,
    as_json: JsonFlag = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow it to its end instead, and print its scores.")
    ] = False,
) -> None:
    """Show a run's status, provenance and checkpoints."""
    if wait and (log or spec):
        raise BadInput("--wait goes with neither --log nor --spec.")
    with connect() as client:
        found = client.run(run)
        log_text = client.log(run) if log else ""
    if wait:
        from rollboard.backend.client.cli.launch import report_run  # Slow to import.

        return report_run(found, wait, as_json)
    if as_json:
        return print_json(log_text if log else found.spec if spec else found)
    if log or spec:
        return say(log_text) if log else print_file(to_yaml(found.spec))
    facts = {
        "name": found.name,
        "status": found.status,
        "task": found.task,
        "step": found.step,
        "pid": found.pid,
    }
    if found.progress and not found.is_finished:
        facts["progress"] = (
            f"{found.progress.phase}: {found.progress.detail} {formatting.time_left(found.progress)}"
        )
    facts["error"] = found.error
    facts["checkpoints"] = ", ".join(each.name for each in found.checkpoints) or None
    rows = [
        *facts.items(),
        ("resumes from step", found.resumes_from),
        ("tags", ", ".join(found.tags) or None),
        ("your note", found.note or None),
        ("sweep", found.sweep),
        *(
            (label, f"{each.run_id} {each.name}: {queue_formatting.describe_relation(each)}")
            for label, lineage in (("comes from", found.ancestors), ("led to", found.children))
            for each in lineage
        ),
        *(("warning", formatting.describe_alert(each)) for each in found.alerts),
        *(("note", formatting.describe_alert(each)) for each in found.notes),
        *(("outage", formatting.describe_outage(each)) for each in found.outages),
        *(("chosen", f"{choice_values(each)}. {each.reason}") for each in recorded_choices(found.provenance)),
        *(each for each in flatten(found.provenance).items() if each[0] != "choices"),
    ]
    print_table(["run", found.id], ((key, value) for key, value in rows if value is not None))
    if found.is_finished and found.held_out_episodes:
        note(f"For its scores and verdict: rollboard compare {found.id}")
    return None


def metrics(
    run: RunArgument,
    name: Annotated[
        list[str] | None, typer.Option(help="Only this metric, at every step. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's metrics."""
    with connect() as client:
        found = client.metrics(run, name or None)
    if missing := [each for each in name or [] if each not in found]:
        raise BadInput(
            f"The run has no metric {missing[0]!r}. `rollboard metrics RUN` lists those that it has."
        )
    if as_json:
        return print_json(found, Metrics)
    if not found:
        return say("The run has no metrics.")
    if name:
        return print_table(
            ["metric", "step", "value"],
            ([key, step, f"{value:.6g}"] for key in found for step, value in found[key]),
        )
    rows = (
        [key, len(series), f"{series[0][1]:.4g}", f"{series[-1][1]:.4g}"] for key, series in found.items()
    )
    return print_table(["metric", "points", "first", "last"], rows)
