"""Storing the runs in an uploaded file: a Rollboard archive, or another tool's log or table."""

import time
from collections.abc import Mapping
from itertools import islice
from pathlib import Path, PurePosixPath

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
from rollboard.storage.database import Database

_EPISODE_BATCH_SIZE = 2000


def import_file(
    database: Database, home: Home, path: Path, file_name: str, name: str | None, mapping: Mapping[str, str]
) -> list[tuple[str, bool]]:
    """Store all the runs in a file, or none. Return each run's id, and whether it is new.

    Importing the same content again adds nothing. `mapping` says which of the file's columns holds what, as
    in `{"reward": "points"}`.
    """
    file_name = _label(file_name) or "upload"
    try:
        if is_archive(path):
            return [import_archive(database, home, path, name)]
        found = read_runs(path, mapping)
    except BadInput as error:
        raise BadInput(f"{file_name}: {error}") from None
    digest, results = fingerprint(found), []
    with database.writing() as connection:
        for index, run in enumerate(found):
            if existing := runs.by_request_key(connection, key := f"import:{digest}:{index}"):
                results.append((existing["id"], False))
            else:
                results.append((_add_run(connection, run, file_name, name, key), True))
    return results


def _label(text: str) -> str:
    """Return `text` as one short line. Its end is kept, since that tells files and runs apart."""
    return as_line(text)[-200:]


def _add_run(connection: Connection, run: ParsedRun, file_name: str, name: str | None, key: str) -> str:
    redact, now = make_redactor(), time.time()
    stem = PurePosixPath(file_name).stem.strip() or file_name
    spec = OutsideSpec(
        source="import",
        kind="eval" if any(each.split == "held_out" for each in run.episodes) else "train",
        task=file_name,
        name=_label(f"{name or stem} {run.label}") or stem,
        model=_label(redact(run.model)),
        settings=run.settings,
    )
    run_id, number = add_run(
        connection, spec, None, status="succeeded", sources={}, request_key=key, finished_at=now
    )
    runs.begin_attempt(connection, number, 1)
    notes = [valid_utf8(redact(each)) for each in run.notes]
    runs.add_provenance(connection, number, {"format": run.format, "import_notes": notes})
    metrics.add_curves(connection, number, 1, run.curves)
    rows = (
        episode_row(each.played.model_copy(update={"episode": without_secrets(each.played.episode, redact)}))
        | {"run": number, "attempt": 1, "split": each.split, "step": each.step, "scenario_key": each.case}
        | {"policy": each.policy or name or stem}
        for each in run.episodes
    )
    while batch := list(islice(rows, _EPISODE_BATCH_SIZE)):
        episodes.add(connection, batch)
    summaries.refresh(connection, number)
    return run_id
