"""Storing the runs in an uploaded file: a Rollboard archive, or another tool's log or table."""

import hashlib
import time
from collections.abc import Mapping
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sqlalchemy import Connection

from rollboard.backend.config.outside_spec import OutsideSpec
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import as_line
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import make_redactor
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.integrations.importers.parsed import ParsedRun, fingerprint
from rollboard.backend.integrations.importers.reading import read_runs
from rollboard.backend.server.archives.reading import import_archive, is_archive
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import episodes, metrics, runs
from rollboard.storage.database import Database, Row

_EPISODE_BATCH_SIZE = 2000


class Imported(NamedTuple):
    """A run that an import added, corrected or found to be there."""

    id: str
    is_new: bool
    is_corrected: bool = False


class _Upload(NamedTuple):
    file_name: str
    digest: str  # Of its bytes.
    name: str | None
    mapping: Mapping[str, str]


def import_file(
    database: Database, home: Home, path: Path, file_name: str, name: str | None, mapping: Mapping[str, str]
) -> list[Imported]:
    """Store all the runs in a file, or none.

    `mapping` says which of the file's columns holds what, as in `{"reward": "points"}`. Importing the same
    content again adds nothing. The same file with another mapping corrects its runs, unless `name` differs.
    """
    file_name = _label(file_name) or "upload"
    try:
        if is_archive(path):
            return [Imported(*import_archive(database, home, path, name))]
        found = read_runs(path, mapping)
    except BadInput as error:
        raise BadInput(f"{file_name}: {error}") from None
    with path.open("rb") as file:
        upload = _Upload(file_name, hashlib.file_digest(file, "sha256").hexdigest()[:32], name, mapping)
    digest = fingerprint(found)
    with database.writing() as connection:
        return _store(
            connection, {f"import:{digest}:{index}": run for index, run in enumerate(found)}, upload
        )


def _store(connection: Connection, found: Mapping[str, ParsedRun], upload: _Upload) -> list[Imported]:
    same = {key: runs.by_request_key(connection, key) for key in found}
    earlier = [] if any(same.values()) else _earlier_import(connection, upload)
    if not upload.mapping and any(row["provenance"].get("import_columns") for row in earlier):
        return [Imported(row["id"], is_new=False) for row in earlier]  # A correction is not undone.
    results = []
    for key, run in found.items():
        if row := same[key]:
            files = {*row["provenance"].get("import_files", ()), upload.digest}
            runs.add_provenance(connection, row["number"], {"import_files": sorted(files)})
            results.append(Imported(row["id"], is_new=False))
        elif earlier:
            _correct_run(connection, row := earlier.pop(0), run, upload, key)
            results.append(Imported(row["id"], is_new=False, is_corrected=True))
        else:
            results.append(Imported(_add_run(connection, run, upload, key), is_new=True))
    for row in earlier:  # The file now holds fewer runs. These may have notes and tags, so they are kept.
        runs.change(connection, row["number"], archived=True, request_key=None)
        runs.add_provenance(connection, row["number"], {"import_files": []})
    return results


def _earlier_import(connection: Connection, upload: _Upload) -> list[Row]:
    """Return the runs that this file gave under the upload's name, or the last time if it has none."""
    rows = runs.imported_from(connection, upload.digest)
    name = upload.name or (rows[-1]["provenance"].get("import_name") if rows else None)
    return [row for row in rows if row["provenance"].get("import_name") == name]


def _label(text: str) -> str:
    """Return `text` as one short line. Its end is kept, since that tells files and runs apart."""
    return as_line(text)[-200:]


def _stem(upload: _Upload) -> str:
    return PurePosixPath(upload.file_name).stem.strip() or upload.file_name


def _build_spec(run: ParsedRun, upload: _Upload) -> OutsideSpec:
    return OutsideSpec(
        source="import",
        kind="eval" if any(each.split == "held_out" for each in run.episodes) else "train",
        task=upload.file_name,
        name=_label(f"{upload.name or _stem(upload)} {run.label}") or _stem(upload),
        model=_label(make_redactor()(run.model)),
        settings=run.settings,
    )


def _add_run(connection: Connection, run: ParsedRun, upload: _Upload, key: str) -> str:
    spec = _build_spec(run, upload)
    run_id, number = add_run(
        connection, spec, None, status="succeeded", sources={}, request_key=key, finished_at=time.time()
    )
    _add_results(connection, number, 1, run, upload)
    return run_id


def _correct_run(connection: Connection, row: Row, run: ParsedRun, upload: _Upload, key: str) -> None:
    """Replace a run's results. It keeps its id, tags and note, and any name that its owner gave it."""
    upload = upload._replace(name=row["provenance"].get("import_name"))
    spec = _build_spec(run, upload)
    name = spec.name if row["name"] == row["spec"]["name"] else row["name"]
    runs.change(connection, row["number"], spec=spec.model_dump(mode="json"), name=name, request_key=key)
    metrics.remove_all(connection, row["number"])
    _add_results(connection, row["number"], row["attempt"] + 1, run, upload)


def _add_results(connection: Connection, number: int, attempt: int, run: ParsedRun, upload: _Upload) -> None:
    """Store a run's curves and episodes as an attempt, which hides any earlier one's."""
    redact = make_redactor()
    runs.begin_attempt(connection, number, attempt)
    facts = {
        "format": run.format,
        "import_notes": [valid_utf8(redact(each)) for each in run.notes],
        "import_files": [upload.digest],
        "import_name": upload.name,
        "import_columns": [redact(f"{part}={column}") for part, column in upload.mapping.items()],
    }
    runs.add_provenance(connection, number, facts)
    metrics.add_curves(connection, number, attempt, run.curves)
    rows = (
        episode_row(each.played.model_copy(update={"episode": without_secrets(each.played.episode, redact)}))
        | {"run": number, "attempt": attempt, "split": each.split, "step": each.step}
        | {"scenario_key": each.case, "policy": each.policy or upload.name or _stem(upload)}
        for each in run.episodes
    )
    while batch := list(islice(rows, _EPISODE_BATCH_SIZE)):
        episodes.add(connection, batch)
    summaries.refresh(connection, number)
