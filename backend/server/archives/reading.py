"""Importing a run from its archive."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TypeVar
from zipfile import ZipFile

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.zip_files import is_zip, open_zip
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.server.archives import format as layout
from rollboard.backend.server.new_runs import new_id
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import endpoints, episodes, metrics, runs
from rollboard.storage.database import Database

T = TypeVar("T", bound=BaseModel)
_MAX_LINE_BYTES = 64 * 2**20
_EPISODE_BATCH_SIZE = 500


def is_archive(path: Path) -> bool:
    if not is_zip(path):
        return False
    with open_zip(path) as archive:
        return layout.MANIFEST in archive.namelist()


def import_archive(database: Database, home: Home, path: Path, name: str | None) -> tuple[str, bool]:
    """Store all of an archive's run, or nothing. Return the run's id, and whether it is new.

    The run keeps its id if that is free. Raises BadInput for a damaged archive, or one in a newer format.
    """
    home.runs.mkdir(exist_ok=True)
    with open_zip(path) as archive, tempfile.TemporaryDirectory(dir=home.runs, prefix=".import-") as drafts:
        if sum(each.file_size for each in archive.infolist()) > shutil.disk_usage(home.runs).free:
            raise BadInput("the runner's disk has no room for it.")
        manifest, draft = _read_manifest(archive), Path(drafts, "run")
        identity = [manifest.id, manifest.created_at, manifest.finished_at, len(manifest.checkpoints)]
        key = f"archive:{hashlib.sha256(json.dumps(identity).encode()).hexdigest()}"
        _unpack_files(archive, manifest, draft)
        with database.writing() as connection:
            if existing := _find_existing_run(connection, manifest, key):
                return existing, False
            is_taken = runs.by_id(connection, manifest.id) or home.run_folder(manifest.id).path.exists()
            run_id = new_id() if is_taken else manifest.id
            number = _add_run(connection, manifest, run_id, name, key)
            for curve in _read_records(archive, layout.CURVES, layout.ArchivedCurve):
                metrics.add_curves(connection, number, manifest.attempt, {curve.name: Curve.of(curve.points)})
            _add_episodes(connection, archive, number, manifest.attempt)
            summaries.refresh(connection, number)
            draft.rename(home.run_folder(run_id).path)
    return run_id, True


def _find_existing_run(connection: Connection, manifest: layout.Manifest, key: str) -> str | None:
    """Return the id of the run if it is here already: imported before, or the archive's original."""
    if imported := runs.by_request_key(connection, key):
        return str(imported["id"])
    run = runs.by_id(connection, manifest.id)
    if run is None or (run["created_at"], run["finished_at"]) != (manifest.created_at, manifest.finished_at):
        return None
    saved = runs.list_checkpoints(connection, run["number"])
    return manifest.id if len(saved) >= len(manifest.checkpoints) else None


class _Version(BaseModel):
    format: int
    version: str


def _read_manifest(archive: ZipFile) -> layout.Manifest:
    for found in _read_records(archive, layout.MANIFEST, _Version):
        if found.format > layout.FORMAT:
            raise BadInput(
                f"it was written by Rollboard {found.version[:40]}, in a newer format. Upgrade this one."
            )
        return next(_read_records(archive, layout.MANIFEST, layout.Manifest))
    raise BadInput(f"its {layout.MANIFEST} is empty.")


def _read_records(archive: ZipFile, name: str, kind: type[T]) -> Iterator[T]:
    if name not in archive.namelist():
        raise BadInput(f"it lacks {name}, so it is not a whole archive.")
    with archive.open(name) as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), start=1):
            try:
                yield kind.model_validate_json(line)
            except ValidationError as error:
                problem = error.errors()[0]
                place = ".".join(map(str, problem["loc"]))[:100]
                raise BadInput(
                    f"line {number} of its {name} is damaged ({place}: {problem['msg']})."
                ) from None


def _unpack_files(archive: ZipFile, manifest: layout.Manifest, folder: Path) -> None:
    """Extract the run's own files and the manifest's checkpoints, and no other member."""
    folder.mkdir()
    saved = {tuple(each.checkpoint.path.split("/")) for each in manifest.checkpoints}
    for member in archive.infolist():
        parts = PurePosixPath(member.filename).parts
        if member.filename in layout.RUN_FILES or (parts[:2] in saved and ".." not in parts):
            try:
                archive.extract(member, folder)
            except OSError as error:
                raise BadInput(
                    f"{member.filename[:200]} cannot be unpacked: {error.strerror or error}."
                ) from None


def _add_run(
    connection: Connection, manifest: layout.Manifest, run_id: str, name: str | None, key: str
) -> int:
    copied = {"status", "spec", "sources", "origin", "progress", "error"}
    copied |= {"created_at", "started_at", "finished_at"}
    labels = {
        "name": run_id,
        **manifest.labels.model_dump(exclude_none=True),
        **({"name": name} if name else {}),
    }
    number = runs.add(
        connection, id=run_id, request_key=key, **labels, **manifest.model_dump(mode="json", include=copied)
    )
    if manifest.attempt:
        runs.begin_attempt(connection, number, manifest.attempt)
    runs.add_provenance(connection, number, manifest.provenance)
    for each in manifest.checkpoints:
        runs.put_checkpoint(connection, number, **each.checkpoint.model_dump())
    if manifest.preflight:
        endpoints.put_preflight(connection, number, manifest.preflight.model_dump(mode="json"))
    for place, outage in enumerate(manifest.outages, start=1):  # Each attempt numbers its own from 1.
        endpoints.put_outage(
            connection, number, place - len(manifest.outages), outage.model_dump(mode="json")
        )
    return number


def _add_episodes(connection: Connection, archive: ZipFile, run: int, attempt: int) -> None:
    records = _read_records(archive, layout.EPISODES, layout.ArchivedEpisode)
    new_ids: dict[int | None, int] = {}
    while batch := list(islice(records, _EPISODE_BATCH_SIZE)):
        rows = [
            episode_row(each)
            | each.model_dump(include={"split", "policy", "step", "scenario_key"})
            | {"run": run, "attempt": attempt}
            for each in batch
        ]
        for each, added in zip(batch, episodes.add(connection, rows), strict=True):
            if each.parent in new_ids and each.turn:
                episodes.add_fork(connection, added, new_ids[each.parent], each.turn)
            new_ids[each.id] = added
