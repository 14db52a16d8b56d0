"""The command that exports a checkpoint."""

import time
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.cli.connection import connect
from rollboard.backend.cli.output import JsonFlag, note, print_json, say
from rollboard.backend.client import Client
from rollboard.backend.errors import NotFound, RollboardError
from rollboard.backend.export_folders import require_vacant
from rollboard.backend.export_records import Export

_POLL_SECONDS = 0.3


def export(
    target: Annotated[
        str,
        typer.Argument(
            metavar="RUN[:CHECKPOINT]", help="A run's id or name. The default checkpoint is trained."
        ),
    ],
    merged: Annotated[bool, typer.Option("--merged", help="Merge the adapter into its base model.")] = False,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Copy the files to this new or empty folder.")
    ] = None,
    hub: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME", help="Upload to this Hub repository, with the runner's token."),
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let the upload be public.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Export a checkpoint with its tokenizer and a model card."""
    if to is not None:
        require_vacant(to)  # Before the work, and before any upload.
    with connect() as client:
        run, checkpoint = _run_and_checkpoint(client, target)
        done = _wait(client, client.export(run, checkpoint, merged=merged, hub=hub, public=public))
        if to is not None and done.files:
            client.download_export(done, to)
    if as_json:
        print_json(done)
    elif done.files:
        say(f"{done.name}, {done.size / 1e6:,.1f} MB, is in {to or f'{done.folder} on the runner'}")
        if hub and done.url:
            say(f"Uploaded to the {'public' if done.public else 'private'} repository {done.url}")
    if done.error:
        raise RollboardError(done.error)
    if public and not done.public:
        note("The repository was private already, and stays so. Change that in its settings on the Hub.")


def _run_and_checkpoint(client: Client, target: str) -> tuple[str, str]:
    """A run's name may hold a colon too."""
    try:
        return client.run(target).id, "trained"
    except NotFound:
        run, _, checkpoint = target.rpartition(":")
        if not run:
            raise
        return run, checkpoint or "trained"


def _wait(client: Client, export: Export) -> Export:
    shown = None
    try:
        while not export.is_finished:
            if export.status != shown:
                note(f"{(shown := export.status).capitalize()} {export.name}")
            time.sleep(_POLL_SECONDS)
            found = [each for each in client.exports(export.run_id) if each.name == export.name]
            if not found:
                raise RollboardError("The export was removed on the runner. Export again.")
            export = found[0]
    except KeyboardInterrupt:
        note("The export goes on" + (", and so does its upload." if export.hub else "."))
        raise
    return export
