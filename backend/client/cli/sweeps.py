"""Commands that start a sweep and rank its results."""

from collections.abc import Mapping
from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.launch import Wait, note_if_no_runner
from rollboard.backend.client.cli.output import JsonFlag, note, print_json, print_rows, print_table, say
from rollboard.backend.client.cli.task_values import Assignments, TaskArgument, build_values
from rollboard.backend.client.cli.waiting import wait_for
from rollboard.backend.config.building import nest, overlay
from rollboard.backend.config.sweeps import format_value, parse_grid
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.queue import RankedBy, Sweep, SweepSummary


def sweep(
    task: TaskArgument,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A setting and its values. Repeatable.")
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="A,B", help="Each cell is run once a seed.")] = None,
    name: Annotated[str | None, typer.Option(help="A label for the sweep.")] = None,
    settings: Assignments = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Queue a grid of settings by seeds, from flags or a file's `sweep` section."""
    with connect() as client:
        values = build_values(
            client, task, {"name": name, "sweep.seeds": seeds and seeds.replace(",", " ").split()}, settings
        )
        if grid and isinstance(section := values.setdefault("sweep", {}), dict):
            listed = section.get("grid") if isinstance(section.get("grid"), Mapping) else {}
            section["grid"] = overlay(nest(listed or {}), nest(parse_grid(grid)))
        found = client.submit_sweep(values)
        waiting = [run.id for run in client.queue().waiting if run.sweep == found.id]
    members = {run.id for cell in found.cells for run in cell.runs}
    note(f"Queued {len(members)} runs as {found.id} {found.name}")
    if wait:
        for run_id in [*members - set(waiting), *waiting]:
            with connect() as client:
                run = client.run(run_id)
            note(f"{run.id} {run.name}: {wait_for(run).status}")
        with connect() as client:
            found = client.sweep(found.id)
    elif waiting:
        note_if_no_runner()
    if as_json:
        print_json(found)
    elif wait:
        _print_ranking(found)
    else:
        say(f"Follow it with: rollboard sweeps {found.id}")
    if wait and (others := len(members) - found.statuses.get("succeeded", 0)):
        raise RollboardError(f"{others} of the {len(members)} runs did not succeed.")


def sweeps(
    which: Annotated[str | None, typer.Argument(metavar="[SWEEP]", help="A sweep's id or name.")] = None,
    by: Annotated[RankedBy | None, typer.Option(help="The split to rank on.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop all its runs that have not finished.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the sweeps, or rank one's results."""
    if which is None and (stop or by):
        raise BadInput("Name the sweep. `rollboard sweeps` lists them.")
    with connect() as client:
        if which is None:
            return _print_list(client.sweeps(), as_json)
        if stop:
            client.stop_sweep(which)
        found = client.sweep(which, by)
    return print_json(found) if as_json else _print_ranking(found)


def _print_list(found: list[SweepSummary], as_json: bool) -> None:
    if as_json:
        return print_json(found, list[SweepSummary])
    if not found:
        return say(
            "No sweeps yet. Start one with: rollboard sweep bank --seeds 0,1,2 --grid grpo.beta=0,0.04"
        )
    return print_table(
        ["id", "name", "runs"], ([each.id, each.name, queue_formatting.status_counts(each)] for each in found)
    )


def _print_ranking(found: Sweep) -> None:
    say(f"{found.id} {found.name}: {queue_formatting.status_counts(found)}")
    print_rows(
        [
            {
                "rank": cell.rank or formatting.MISSING,
                **{key: format_value(value) for key, value in cell.settings.items()},
                **queue_formatting.cell_scores(found, cell),
            }
            for cell in found.cells
        ]
    )
    for line in filter(None, [queue_formatting.ranking_method(found), found.verdict, *found.cautions]):
        say(line)
