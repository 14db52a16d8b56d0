"""Commands that show and reorder the queue, edit, label and delete runs, and make and restore backups."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import (
    JsonFlag,
    RunArgument,
    note,
    print_json,
    print_table,
    printable,
    say,
)
from rollboard.backend.client.cli.task_values import Assignments, build_changes
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.schemas import queue_formatting
from rollboard.backend.schemas.queue import Queue
from rollboard.backend.schemas.runs import Run


def queue(as_json: JsonFlag = False) -> None:
    """Show what runs and what waits."""
    with connect() as client:
        _print_queue(client.queue(), as_json)


def host(as_json: JsonFlag = False) -> None:
    """Show the runner's CPU, memory, disk and GPU use."""
    with connect() as client:
        found = client.host()
    if as_json:
        return print_json(found)
    return print_table(
        ["host", found.name], ((each.name, each.text) for each in queue_formatting.gauges(found))
    )


def move(
    run: RunArgument,
    place: Annotated[int, typer.Argument(metavar="PLACE", help="Among the waiting runs, from 1.")],
    as_json: JsonFlag = False,
) -> None:
    """Move a waiting run to another place in the queue."""
    with connect() as client:
        client.move(run, place)
        _print_queue(client.queue(), as_json)


def edit(run: RunArgument, settings: Assignments = None, as_json: JsonFlag = False) -> None:
    """Change the settings of a run that has not started."""
    if not settings:
        raise BadInput("Give what to change, such as --set grpo.beta=0.1")
    with connect() as client:
        _print_run(client.edit(run, build_changes(client, settings)), as_json)


def label(
    run: RunArgument,
    name: Annotated[str | None, typer.Option(help="Its new name.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag to add. Repeatable.")] = None,
    untag: Annotated[list[str] | None, typer.Option(help="A tag to remove. Repeatable.")] = None,
    text: Annotated[str | None, typer.Option("--note", help="Replaces its note.")] = None,
    archived: Annotated[
        bool | None, typer.Option("--archive/--unarchive", help="Hide it from lists, or show it again.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rename, tag, annotate or archive a run."""
    with connect() as client:
        tags = None
        if tag or untag:
            tags = [each for each in [*client.run(run).tags, *(tag or [])] if each not in (untag or [])]
        _print_run(client.label(run, name=name, tags=tags, note=text, archived=archived), as_json)


def delete(
    run: RunArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete a run with its checkpoints and exports, for good."""
    with connect() as client:
        found = client.run(run)
        if not yes:
            if not sys.stdin.isatty():
                raise BadInput(f"Deleting {found.id} cannot be undone. Confirm it with --yes.")
            question = (
                f"Delete {found.id} {found.name} and its {len(found.checkpoints)} checkpoints for good?"
            )
            typer.confirm(printable(question), abort=True, err=True)
        client.delete(found.id, confirm=found.id)
    return print_json({"deleted": found.id}) if as_json else say(f"Deleted {found.id} {found.name}")


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .tar file.")], as_json: JsonFlag = False
) -> None:
    """Copy this machine's data folder as of one moment. Runs may go on meanwhile."""
    from rollboard.backend.server.archives.backup import back_up

    count = back_up(Home.from_environment(), file)
    return print_json({"file": str(file), "runs": count}) if as_json else say(f"Wrote {count} runs to {file}")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")], as_json: JsonFlag = False
) -> None:
    """Unpack a backup into a data folder that has no runs."""
    from rollboard.backend.server.archives.restore import restore_backup

    count = restore_backup(home := Home.from_environment(), file)
    return print_json({"runs": count}) if as_json else say(f"Restored {count} runs to {home.path}")


def _print_queue(found: Queue, as_json: bool) -> None:
    if found.problem:
        note(f"Warning: {found.problem}")
    if as_json:
        return print_json(found)
    rows = [["", run.id, run.name, run.status, run.slot] for run in found.running]
    rows += [
        [str(place), run.id, run.name, run.status, queue_formatting.describe_needs(run)]
        for place, run in enumerate(found.waiting, start=1)
    ]
    if rows:
        print_table(["place", "id", "name", "status", "slot"], rows)
    slots = queue_formatting.describe_capacity(found)
    return say(slots if rows else f"Nothing runs or waits. {slots}")


def _print_run(run: Run, as_json: bool) -> None:
    return print_json(run) if as_json else say(f"{run.id} {run.name}: {run.status}")
