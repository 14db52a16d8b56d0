"""Writing a run's archive as a stream."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import Connection

from rollboard.backend.config.outside_spec import parse_stored_spec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.secrets import Redact
from rollboard.backend.core.versions import installed_version
from rollboard.backend.core.zip_files import stream_zip
from rollboard.backend.integrations.export.privacy import redactor_for
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.runs import UNFINISHED
from rollboard.backend.server.archives import format as layout
from rollboard.backend.server.queries.lookup import find_run
from rollboard.storage import endpoints, episodes, metrics, runs
from rollboard.storage.database import Database, Row

_POINTS_PER_LINE = 10_000
_EPISODE_BATCH_SIZE = 20
_CHUNK_BYTES = 2**20


def stream_archive(database: Database, home: Home, reference: str, with_checkpoints: bool) -> Iterator[bytes]:
    """Return a finished run's archive as chunks of a zip file.

    What the store holds goes out unchanged. Only the log is redacted, since any code may have printed to it.
    An unknown or unfinished run is refused by this call, before any byte is sent.
    """
    with database.reading() as connection:
        run = find_run(connection, reference)
        if run["status"] in UNFINISHED:
            raise BadInput(
                f"Run {run['id']} is {run['status']}. Archive it when it has ended, or export its metrics."
            )
        manifest = _build_manifest(connection, run, with_checkpoints)
        ids = episodes.current_ids(connection, run["number"])
        curves = metrics.read(connection, run["number"])
    redact = redactor_for(parse_stored_spec(run["spec"]), home)
    curve_chunks = (
        layout.ArchivedCurve(name=name, points=Curve(steps[part], values[part]).points())
        for name, (steps, values) in curves.items()
        for part in (slice(at, at + _POINTS_PER_LINE) for at in range(0, len(steps), _POINTS_PER_LINE))
    )
    return stream_zip(
        [
            (layout.MANIFEST, iter([_json_line(manifest)])),
            (layout.CURVES, map(_json_line, curve_chunks)),
            (layout.EPISODES, _episode_lines(database, ids)),
            *_file_entries(home.run_folder(run["id"]), manifest, redact),
        ]
    )


def _json_line(record: BaseModel) -> bytes:
    return json.dumps(record.model_dump(mode="json")).encode() + b"\n"


def _build_manifest(connection: Connection, run: Row, with_checkpoints: bool) -> layout.Manifest:
    saved = runs.list_checkpoints(connection, run["number"]) if with_checkpoints else []
    return layout.Manifest(
        **run,
        format=layout.FORMAT,
        version=installed_version(),
        labels=Labels(name=run["name"][:500], tags=run["tags"], note=run["note"]),
        checkpoints=[{"checkpoint": each} for each in saved],
        preflight=endpoints.preflight(connection, run["number"]),
        outages=endpoints.outages(connection, run["number"]),
    )


def _episode_lines(database: Database, ids: list[int]) -> Iterator[bytes]:
    for start in range(0, len(ids), _EPISODE_BATCH_SIZE):
        with database.reading() as connection:
            rows = episodes.get_many(connection, ids[start : start + _EPISODE_BATCH_SIZE])
            for row in (each for each in rows if each["split"] == "fork"):
                for fork in episodes.related_forks(connection, row["id"]):
                    if fork["episode"] == row["id"]:
                        row |= {"parent": fork["parent"], "turn": fork["turn"]}
        # Straight from the rows, whose episodes are packed already.
        records = ({name: row.get(name) for name in layout.ArchivedEpisode.model_fields} for row in rows)
        yield "".join(f"{json.dumps(each)}\n" for each in records).encode()


def _file_entries(
    folder: RunFolder, manifest: layout.Manifest, redact: Redact
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield the name and content of each file to archive. No link is followed out of the run's folder."""
    saved = (
        path
        for each in manifest.checkpoints
        for path in sorted((folder.path / each.checkpoint.path).rglob("*"))
    )
    for path in (*(folder.path / name for name in layout.RUN_FILES), *saved):
        if path.is_file() and path.resolve().is_relative_to(folder.path.resolve()):
            chunks = _read_redacted(path, redact) if path == folder.log else _read_chunks(path)
            yield str(path.relative_to(folder.path)), chunks


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def _read_redacted(path: Path, redact: Redact) -> Iterator[bytes]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        while lines := file.readlines(_CHUNK_BYTES):
            yield redact("".join(lines)).encode()
