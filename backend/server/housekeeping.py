"""Labelling and deleting runs, and pruning their checkpoints. Files that another run needs are kept."""

import shutil
from pathlib import Path

from sqlalchemy import Connection

from rollboard.backend.core import checkpoints, locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.secrets import known_secrets
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.runs import UNFINISHED
from rollboard.storage import runs, sweeps
from rollboard.storage.database import Row

_MIN_TOKEN_CHARACTERS = 16  # A shorter secret may be an ordinary word too.


def label_run(connection: Connection, run: Row, labels: Labels) -> None:
    """Set those of a run's labels that are given. Only a finished run can be archived."""
    if labels.archived and run["status"] in UNFINISHED:
        raise BadInput(f"archived: run {run['id']} is {run['status']}. Stop it, or wait for its end.")
    tokens = [each for each in known_secrets() if len(each) >= _MIN_TOKEN_CHARACTERS]
    for field, text in labels.model_dump(include={"name", "tags", "note"}, exclude_none=True).items():
        if any(token in str(text) for token in tokens):
            raise BadInput(f"{field}: it holds one of the runner's tokens. Labels are stored and exported.")
    if changes := labels.model_dump(exclude_none=True):
        runs.change(connection, run["number"], **changes)


def find_dependent_runs(connection: Connection, folder: RunFolder, within: Path) -> list[Row]:
    """Return the other runs that load a model from `within`, a path in the run folder `folder`."""
    return [
        run
        for run in runs.using_files_of(connection, folder.path.name)
        if run["id"] != folder.path.name
        and any(_is_in(each, within) for each in (*run["sources"].values(), run["provenance"].get("model")))
    ]


def delete_run(connection: Connection, home: Home, run: Row) -> None:
    """Delete a run's files and rows. The files go first, so that it works on a full disk.

    Raises BadInput if the run has a job, is being exported, or has checkpoints that another run needs.
    """
    folder = home.run_folder(run["id"])
    if run["status"] in UNFINISHED or run["slot"] is not None:
        raise BadInput(
            f"Run {run['id']} has a job, or waits for one. Stop it, and delete it when it has ended."
        )
    if any(locks.read_holder_note(each) is not None for each in folder.exports.glob(".*/*lock")):
        raise BadInput(f"Run {run['id']} is being exported. Delete it when that has ended.")
    dependents = find_dependent_runs(connection, folder, folder.path)
    if needing := [each["id"] for each in dependents if _still_needs(each, folder)]:
        raise BadInput(
            f"The checkpoints of run {run['id']} are needed by {', '.join(needing)}, to train from or as an "
            "adapter's base. Delete those first, or archive this run instead."
        )
    try:
        if folder.path.is_symlink():
            folder.path.unlink()
        elif folder.path.exists():
            shutil.rmtree(folder.path)
    except OSError as error:
        raise BadInput(
            f"{error.filename or folder.path} cannot be deleted: {error.strerror or error}."
        ) from None
    runs.remove(connection, run["number"])
    sweeps.remove_empty(connection)


def prune_checkpoints(connection: Connection, folder: RunFolder) -> None:
    """Delete the oldest numbered checkpoints beyond the spec's limit, except those that a run uses."""
    run = runs.by_id(connection, folder.path.name)
    spec = run["spec"] if run else {}
    limit = spec.get("grpo", {}).get("keep_checkpoints") or spec.get("trl", {}).get("save_total_limit")
    if run is None or not limit:
        return
    listed = runs.list_checkpoints(connection, run["number"])
    numbered = [each["name"] for each in listed if checkpoints.parse_step(each["name"]) is not None]
    surplus = numbered[: -int(limit)]
    old = [name for name in surplus if not find_dependent_runs(connection, folder, folder.checkpoints / name)]
    for name in old:
        shutil.rmtree(folder.checkpoints / name, ignore_errors=True)
    runs.remove_checkpoints(connection, run["number"], old)


def _still_needs(run: Row, folder: RunFolder) -> bool:
    """Return whether `run` may load from `folder` again: to start, to resume, or as its adapter's base."""
    if run["status"] in UNFINISHED:
        return True
    is_base = run["spec"].get("tuning") != "full" and _is_in(run["provenance"].get("model"), folder.path)
    return bool(run["kind"] == "train" and (run["status"] != "succeeded" or is_base))


def _is_in(source: str | None, folder: Path) -> bool:
    path = Path(source or "")
    return path.is_absolute() and path.resolve().is_relative_to(folder.resolve())
