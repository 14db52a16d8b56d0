"""Importing a run from its archive."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TypeVar
from zipfile import ZipFile

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.scratch import scratch_folder
from rollboard.backend.core.zip_files import is_zip, open_zip
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.server.archives import format as layout
from rollboard.backend.server.archives import leftovers
from rollboard.backend.server.new_runs import new_id
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import endpoints, episodes, metrics, runs
from rollboard.storage.database import Database

T = TypeVar("T", bound=BaseModel)
_BATCH_BYTES = 4 * 2**20


def is_archive(path: Path) -> bool:
    if not is_zip(path):
        return False
    with open_zip(path) as archive:
        return layout.MANIFEST in archive.namelist()


def import_archive(database: Database, home: Home, path: Path, name: str | None) -> tuple[str, bool]:
    """Store all of an archive's run, or nothing. Return the run's id, and whether it is new.

    The run keeps its id if that is free. Raises BadInput for a damaged archive, or one in a newer format.
    """
    with open_zip(path) as archive, scratch_folder(home.runs, leftovers.IMPORT) as drafts:
        if _bytes_needed(archive) > shutil.disk_usage(home.runs).free:
            raise BadInput("the runner's disk has no room for it.")
        manifest, draft, rows = _read_manifest(archive), drafts / "run", drafts / "rows.jsonl"
        identity = [manifest.id, manifest.created_at, manifest.finished_at, len(manifest.checkpoints)]
        key = f"archive:{hashlib.sha256(json.dumps(identity).encode()).hexdigest()}"
        _unpack_files(archive, manifest, draft)
        _prepare_episodes(archive, rows)
        with database.writing() as connection:
            if existing := _find_existing_run(connection, manifest, key):
                return existing, False
            is_taken = runs.by_id(connection, manifest.id) or home.run_folder(manifest.id).path.exists()
            run_id = new_id() if is_taken else manifest.id
            number = _add_run(connection, manifest, run_id, name, key)
            for curve in _read_records(archive, layout.CURVES, layout.ArchivedCurve):
                metrics.add_curves(connection, number, manifest.attempt, {curve.name: Curve.of(curve.points)})
            _add_episodes(connection, rows, number, manifest.attempt)
            summaries.refresh(connection, number)
            (drafts / f"{leftovers.MOVED}{run_id}").touch()
            draft.rename(home.run_folder(run_id).path)
    return run_id, True


def _bytes_needed(archive: ZipFile) -> int:
    """Return the least room that an import takes. Episodes of format 1 may pack to far less than here."""
    return sum(
        each.compress_size if each.filename == layout.EPISODES else each.file_size
        for each in archive.infolist()
    )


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
        for number, line in enumerate(iter(lambda: file.readline(layout.MAX_LINE_BYTES + 1), b""), start=1):
            yield _parse_line(line, kind, f"line {number} of its {name}")


def _parse_line(line: bytes, kind: type[T], place: str) -> T:
    if len(line) > layout.MAX_LINE_BYTES:
        raise BadInput(f"{place} is longer than the limit of {layout.MAX_LINE_BYTES:,} bytes.")
    try:
        # The library that wrote it. pydantic's own parser refuses some of its output, such as half an emoji.
        return kind.model_validate(json.loads(line))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = f"{'.'.join(map(str, problem['loc']))[:100]}: {problem['msg']}"
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON: {error}"
    raise BadInput(f"{place} is damaged ({cause}).")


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


def _prepare_episodes(archive: ZipFile, rows: Path) -> None:
    """Check and pack the episodes into a file of rows. That is slow, so the store is not locked yet."""
    try:
        with rows.open("w", encoding="ascii") as file:
            for each in _read_records(archive, layout.EPISODES, layout.ArchivedEpisode):
                row = episode_row(each) | each.model_dump(include={"split", "policy", "step", "scenario_key"})
                file.write(json.dumps([row, each.id, each.parent, each.turn]) + "\n")
    except OSError as error:
        raise BadInput(f"its episodes cannot be unpacked: {error.strerror or error}.") from None


def _add_episodes(connection: Connection, rows: Path, run: int, attempt: int) -> None:
    new_ids: dict[int | None, int] = {}
    with rows.open("rb") as file:
        while batch := list(map(json.loads, file.readlines(_BATCH_BYTES))):
            added = episodes.add(connection, [row | {"run": run, "attempt": attempt} for row, *_ in batch])
            for (_, old_id, parent, turn), number in zip(batch, added, strict=True):
                if parent in new_ids and turn:
                    episodes.add_fork(connection, number, new_ids[parent], turn)
                new_ids[old_id] = number
