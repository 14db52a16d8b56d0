"""Commands that import other tools' runs and recipes, and send attached trainers' events."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import (
    JsonFlag,
    note,
    print_file,
    print_json,
    print_table,
    save_file,
    say,
)
from rollboard.backend.config.files import dump_yaml, read_spec_bytes
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.integrations.attach.outbox import Outbox
from rollboard.backend.integrations.importers.recipes import read_recipe
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import ImportedRun


def import_runs(
    file: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="A log, a table of episodes, an output folder or a run's archive."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="A label for the run.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="PART=COLUMN", help="What a column holds, such as reward=points. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Import finished runs and evaluations from other tools."""
    columns = {part: found for part, _, found in (each.partition("=") for each in column or ())}
    if len(columns) < len(column or ()):
        raise BadInput("--column: give each part once.")
    runs: list[ImportedRun] = []
    with connect() as client:
        for run in (run for each in file for run in client.import_runs(each, name=name, columns=columns)):
            runs.append(run)
            (note if as_json else say)(f"{run.id} {run.name}: {formatting.describe_import(run)}")
            for each in (each for each in run.notes if each.code == "import"):
                note(f"Note: {each.message}")
            for each in run.alerts:
                note(f"Warning: {formatting.describe_alert(each)}")
    if as_json:
        print_json(runs, list[ImportedRun])


def recipe(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A TRL or axolotl recipe in YAML.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the spec here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a TRL or axolotl recipe into a spec, and say what became of each key."""
    found = read_recipe(read_spec_bytes(file), str(file))
    if to is not None and os.path.lexists(to):
        raise BadInput(f"{to} exists already. Name a new file.")
    spec = dump_yaml({"task": "dataset", **found.values})
    if to is not None:
        save_file(to, spec.encode())
    if as_json:
        return print_json(found)
    print_table(
        ["key", "fate", "setting", "note"], ([e.key, e.fate, e.setting or "", e.note] for e in found.keys)
    )
    say(f"{found.tool}'s defaults fill in: {', '.join(found.assumed) or 'nothing'}.")
    if "task" not in found.values:
        note("The recipe names no dataset. In the spec, set task or dataset.source.")
    return None if to else print_file(f"\n{spec}")


def sync(as_json: JsonFlag = False) -> None:
    """Send attached trainers' waiting events to the runner at ROLLBOARD_URL."""
    from rollboard.backend.integrations.attach.sending import normalize_runner_url, post_delivery

    home = Home.from_environment()
    try:
        url = normalize_runner_url(os.environ.get("ROLLBOARD_URL", ""))
    except ValueError:
        raise BadInput(
            "Set ROLLBOARD_URL as it was for the trainer. A local runner collects events by itself."
        ) from None
    waiting = [each for each in Outbox.find_for_runner(home.outbox, url) if each.is_abandoned]
    for outbox in waiting:
        outbox.deliver(partial(post_delivery, url, home.token()))
    if as_json:
        return print_json({"runs": len(waiting)})
    return say(f"Runs sent to {url}: {len(waiting)}")
