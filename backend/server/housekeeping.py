"""Labelling and deleting runs, and pruning their checkpoints. Files that another run needs are kept."""

import shutil
from pathlib import Path

from sqlalchemy import Connection

from rollboard.backend.core import checkpoints, locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.runs import UNFINISHED
from rollboard.storage import runs, sweeps
from rollboard.storage.database import Row


def label_run(connection: Connection, run: Row, labels: Labels) -> None:
    if labels.archived and run["status"] in UNFINISHED:
        raise BadInput(f"archived: run {run['id']} is {run['status']}. Stop it, or wait for its end.")
    if changes := labels.model_dump(exclude_none=True):
        runs.change(connection, run["number"], **changes)


def users_of(connection: Connection, folder: RunFolder, within: Path) -> list[Row]:
    """Other runs that load a model from there."""
    return [
        run
        for run in runs.naming_files_of(connection, folder.path.name)
        if run["id"] != folder.path.name
        and any(_lies_in(each, within) for each in (*run["sources"].values(), run["provenance"].get("model")))
    ]


def delete_run(connection: Connection, home: Home, run: Row) -> None:
    """Files go first, so that it works on a full disk."""
    folder = home.run_folder(run["id"])
    if run["status"] in UNFINISHED or run["slot"] is not None:
        raise BadInput(
            f"Run {run['id']} has a job, or waits for one. Stop it, and delete it when it has ended."
        )
    if any(locks.holders_note(each) is not None for each in folder.exports.glob(".*/*lock")):
        raise BadInput(f"Run {run['id']} is being exported. Delete it when that has ended.")
    if needing := [
        each["id"] for each in users_of(connection, folder, folder.path) if _still_needs(each, folder)
    ]:
        raise BadInput(
            f"The checkpoints of run {run['id']} are needed by {', '.join(needing)}, to train from or as an "
            "adapter's base. Delete those first, or archive this run instead."
        )
    try:
        _remove(folder.path)
    except OSError as error:
        raise BadInput(
            f"{error.filename or folder.path} cannot be deleted: {error.strerror or error}."
        ) from None
    runs.remove(connection, run["number"])
    sweeps.remove_empty(connection)


def prune_checkpoints(connection: Connection, folder: RunFolder) -> None:
    run = runs.by_id(connection, folder.path.name)
    spec = run["spec"] if run else {}
    kept = spec.get("grpo", {}).get("keep_checkpoints") or spec.get("trl", {}).get("save_total_limit")
    if run is None or not kept:
        return
    listed = runs.list_checkpoints(connection, run["number"])
    numbered = [each["name"] for each in listed if checkpoints.step_of(each["name"]) is not None]
    old = [
        name for name in numbered[: -int(kept)] if not users_of(connection, folder, folder.checkpoints / name)
    ]
    for name in old:
        shutil.rmtree(folder.checkpoints / name, ignore_errors=True)
    runs.remove_checkpoints(connection, run["number"], old)


def _still_needs(run: Row, folder: RunFolder) -> bool:
    if run["status"] in UNFINISHED:
        return True
    is_base = run["spec"].get("tuning") != "full" and _lies_in(run["provenance"].get("model"), folder.path)
    return bool(run["kind"] == "train" and (run["status"] != "succeeded" or is_base))


def _lies_in(source: str | None, folder: Path) -> bool:
    path = Path(source or "")
    return path.is_absolute() and path.resolve().is_relative_to(folder.resolve())


def _remove(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        shutil.rmtree(path)
