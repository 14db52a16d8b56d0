"""Backing up the data folder, as of one moment, to a tar file. A backup holds no token."""

import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.scratch import scratch_folder
from rollboard.backend.core.versions import installed_version
from rollboard.backend.server.archives.leftovers import BACKUP
from rollboard.backend.server.store import open_database

MANIFEST = "rollboard-backup.json"
_IGNORED = shutil.ignore_patterns("exports", "*.lock", "*.reserve", "*.partial", "__pycache__")
_LINK_ATTEMPTS = 50


def back_up(home: Home, file: Path) -> int:
    """Write a backup to `file`, which must not exist, and return the number of runs in it.

    It is safe while runs are training. The file appears only when it is complete.
    """
    if os.environ.get("ROLLBOARD_URL"):
        raise BadInput("A backup is made on the runner's own machine. Run it there, without ROLLBOARD_URL.")
    if not home.database.exists():
        raise BadInput(f"There is nothing to back up in {home.path}. Is ROLLBOARD_HOME right?")
    if os.path.lexists(file):
        raise BadInput(f"{file} exists already. Name a new file.")
    try:
        with (
            tempfile.TemporaryDirectory(dir=file.absolute().parent, prefix=".backup-") as drafts,
            scratch_folder(home.runs, BACKUP) as links,
        ):
            store, draft = Path(drafts, home.database.name), Path(drafts, "backup.tar")
            count, sizes = _take_snapshot(home, links, store)
            _write_tar(home, draft, store, links, sizes)
            draft.chmod(0o600)
            files.fsync(draft)
            draft.rename(file)
    except (OSError, sqlite3.Error) as error:
        raise RollboardError(f"The backup was not made: {error}") from None
    return count


def _take_snapshot(home: Home, links: Path, store: Path) -> tuple[int, dict[Path, int]]:
    """Copy the database to `store`, and hard-link the runs' folders under `links`.

    Linking is quick, so the runner is blocked for a moment and not while files are copied. Returns the
    number of runs, and each linked file's size.
    """
    sizes: dict[Path, int] = {}
    with closing(open_database(home)) as database, ExitStack() as stack:
        with database.writing():  # No run is started, pruned or deleted meanwhile.
            snapshot = stack.enter_context(database.snapshot())
            ids = [run_id for (run_id,) in snapshot.execute("SELECT id FROM runs")]
            for run_id in ids:
                if home.run_folder(run_id).path.exists():
                    sizes |= _link_run_folder(home.run_folder(run_id), links / run_id)
        with closing(sqlite3.connect(store)) as copy:
            snapshot.backup(copy)
            copy.execute("UPDATE runs SET slot = NULL")  # A restored run must not adopt a live job.
            copy.commit()
            copy.execute("PRAGMA journal_mode=DELETE")
    return len(ids), sizes


def _link_run_folder(folder: RunFolder, target: Path) -> dict[Path, int]:
    """Hard-link a run's files under `target`, and return their sizes.

    It starts again if the job wrote meanwhile, so that the copy is a state that a kill could have left.
    """

    def listing() -> dict[Path, tuple[int, int]]:
        paths = [*folder.path.glob("events-*"), *folder.checkpoints.glob("[!.]*")]
        return {each: (each.stat().st_ino, each.stat().st_size) for each in paths}

    for _ in range(_LINK_ATTEMPTS):
        shutil.rmtree(target, ignore_errors=True)
        try:
            before = listing()
            shutil.copytree(folder.path, target, ignore=_IGNORED, copy_function=files.link_or_copy)
            sizes = {each: each.stat().st_size for each in target.rglob("*") if each.is_file()}
            if listing() == before:
                return sizes
            cause = "it kept changing"
        except (FileNotFoundError, shutil.Error) as error:
            cause = str(error)[:300]
    raise OSError(f"{folder.path} could not be read whole: {cause}")


def _write_tar(home: Home, draft: Path, store: Path, links: Path, sizes: dict[Path, int]) -> None:
    manifest, tasks = store.with_name(MANIFEST), store.with_name("tasks")
    if home.tasks.exists():
        shutil.copytree(
            home.tasks, tasks, ignore=shutil.ignore_patterns("__pycache__"), ignore_dangling_symlinks=True
        )
    static_files = [manifest, store, *(each for each in tasks.rglob("*") if each.is_file())]
    metadata = {
        "version": installed_version(),
        "entries": len(static_files) + len(sizes),
        "runs_folders": sorted({str(home.runs), str(home.runs.resolve())}),
    }
    manifest.write_text(json.dumps(metadata), encoding="ascii")
    with tarfile.open(draft, "w") as archive:
        for path in static_files:
            archive.add(path, str(path.relative_to(store.parent)))
        for path, size in sizes.items():
            entry = archive.gettarinfo(path, f"runs/{path.relative_to(links)}")
            if entry.isreg():
                entry.size = min(size, entry.size)  # A job goes on appending to its events and its log.
            with path.open("rb") as content:
                archive.addfile(entry, content)
