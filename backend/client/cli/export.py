"""The command that exports a checkpoint, a whole run or its metrics."""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import JsonFlag, note, print_json, save_file, say
from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput, NotFound, RollboardError
from rollboard.backend.core.files import require_empty_folder
from rollboard.backend.schemas.exports import Export

_POLL_SECONDS = 0.3
_METRIC_FILES: dict[str, Literal["csv", "parquet", "json"]] = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".json": "json",
}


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
    archive: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead, the whole run as a zip file for `import`.")
    ] = None,
    checkpoints: Annotated[bool, typer.Option(help="Whether the archive holds them.")] = True,
    metrics: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead, its metrics as .csv, .parquet or .json.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Export a checkpoint with its tokenizer and a model card, or a whole run, or its metrics."""
    if archive or metrics:
        if merged or to or hub or public:
            raise BadInput("--archive and --metrics export no model. Ask for that in a command of its own.")
        _export_data(target, archive, checkpoints, metrics)
        if as_json:
            print_json({"files": [str(each) for each in (archive, metrics) if each]})
        return
    if to is not None:
        require_empty_folder(to)  # Before the work, and before any upload.
    with connect() as client:
        run, checkpoint = parse_target(client, target)
        done = _wait_for_export(client, client.export(run, checkpoint, merged=merged, hub=hub, public=public))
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


def _export_data(run: str, archive: Path | None, checkpoints: bool, metrics: Path | None) -> None:
    if metrics is not None and metrics.suffix.lower() not in _METRIC_FILES:
        raise BadInput(f"--metrics: the file's name must end in one of {', '.join(_METRIC_FILES)}.")
    with connect() as client:
        if archive is not None:
            client.save_archive(run, archive, checkpoints=checkpoints)
            note(f"Wrote {archive}")
        if metrics is not None:
            save_file(metrics, client.metrics_file(run, _METRIC_FILES[metrics.suffix.lower()]))


def parse_target(client: Client, target: str) -> tuple[str, str]:
    """Split RUN[:CHECKPOINT]. The whole is tried as a run first, since a name may hold a colon too."""
    try:
        return client.run(target).id, "trained"
    except NotFound:
        run, _, checkpoint = target.rpartition(":")
        if not run:
            raise
        return run, checkpoint or "trained"


def _wait_for_export(client: Client, export: Export) -> Export:
    last_status = None
    try:
        while not export.is_finished:
            if export.status != last_status:
                note(f"{(last_status := export.status).capitalize()} {export.name}")
            time.sleep(_POLL_SECONDS)
            found = [each for each in client.exports(export.run_id) if each.name == export.name]
            if not found:
                raise RollboardError("The export was removed on the runner. Export again.")
            export = found[0]
    except KeyboardInterrupt:
        note("The export goes on" + (", and so does its upload." if export.hub else "."))
        raise
    return export
