"""The `rollboard runs` command.

It is typed often, so to start quickly it imports either the client or the store, and never the API.
"""

from typing import Annotated

import typer

from rollboard.backend.client.cli.output import JsonFlag, print_json, print_table, say
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, runner_url
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.schemas.runs import MAX_LISTED_RUNS, MAX_SEARCH_CHARACTERS, RunSummary


def runs(
    search: Annotated[
        str, typer.Option(help="Words in the id, name, status, task, model, tags or note.")
    ] = "",
    limit: Annotated[int, typer.Option(help="Most runs to list.")] = 1000,
    archived: Annotated[bool, typer.Option("--archived", help="List the archived ones instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List runs, newest first."""
    found = _find_runs(search, limit, archived)
    if as_json:
        return print_json(found, list[RunSummary])
    if not found:
        return say(
            "No run matches."
            if search or archived
            else "No runs yet. Start one with: rollboard train bank --wait"
        )
    rows = (
        [run.id, run.name, run.status, run.task, run.step, f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"]
        for run in found
    )
    return print_table(["id", "name", "status", "task", "step", "created"], rows)


def _find_runs(search: str, limit: int, archived: bool) -> list[RunSummary]:
    if not 1 <= limit <= MAX_LISTED_RUNS:
        raise BadInput(f"limit: give a number from 1 to {MAX_LISTED_RUNS}.")
    if len(search) > MAX_SEARCH_CHARACTERS:
        raise BadInput(f"search: give at most {MAX_SEARCH_CHARACTERS} characters.")
    search = valid_utf8(search)  # An argument may hold bytes that are not text.
    home = Home.from_environment()
    if url := runner_url(home):
        from rollboard.backend.client.public import Client

        with Client(url, home.token()) as client:
            return client.runs(search, limit, archived)
    from rollboard.backend.server.store import list_runs_without_server

    return list_runs_without_server(home, search, limit, archived)
