"""Restoring a backup into a data folder."""

import filecmp
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from rollboard.backend.core import checkpoints, locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.scratch import scratch_folder
from rollboard.backend.server.archives.backup import MANIFEST
from rollboard.backend.server.archives.leftovers import RESTORE
from rollboard.backend.server.store import open_database
from rollboard.storage import runs


def restore_backup(home: Home, file: Path) -> int:
    """Restore all of a backup, or nothing, and return the number of runs.

    Raises BadInput if the data folder has runs or a live runner, or if the backup is damaged.
    """
    lock = locks.try_acquire(home.supervisor_lock, timeout_seconds=1)
    if lock is None:
        raise BadInput(f"A runner is up for {home.path}. Stop it, or set ROLLBOARD_HOME to a new folder.")
    with lock, scratch_folder(home.path, RESTORE) as folder:
        _require_no_runs(home)
        unpacked = Home(folder)
        try:
            count = _relocate(unpacked, _unpack(file, unpacked), home.runs)
        except (OSError, tarfile.TarError, EOFError, ValueError, KeyError, sqlite3.Error) as error:
            raise BadInput(f"{file} cannot be restored, and nothing was changed: {error}.") from None
        _move_into_home(unpacked, home)
    return count


def _require_no_runs(home: Home) -> None:
    has_runs = any(home.runs.glob("[!.]*"))
    if home.database.exists():
        with closing(open_database(home)) as database, database.reading() as connection:
            has_runs |= any(runs.search(connection, "", 1, archived) for archived in (False, True))
    if has_runs:
        raise BadInput(f"{home.path} has runs of its own. Set ROLLBOARD_HOME to a new folder.")


def _unpack(file: Path, unpacked: Home) -> list[str]:
    """Extract the backup, and return the paths that its runs folder had when it was made."""
    if not hasattr(tarfile, "data_filter"):
        raise ValueError("unpacking it safely needs Python 3.11.4 or newer")
    if not tarfile.is_tarfile(file):
        raise ValueError("it is not a Rollboard backup")
    with tarfile.open(file) as archive:
        if (first := archive.next()) is None or first.name != MANIFEST:
            raise ValueError("it is not a Rollboard backup")
        members = archive.getmembers()
        if sum(each.size for each in members) > shutil.disk_usage(unpacked.path).free:
            raise ValueError("the disk has no room for it")
        archive.extractall(unpacked.path, filter="data")
    manifest = json.loads((unpacked.path / MANIFEST).read_bytes())
    if len(members) != manifest["entries"]:  # A tar file that ends between two entries looks whole.
        raise ValueError("it is cut short")
    return list(manifest["runs_folders"])


def _relocate(unpacked: Home, old_folders: list[str], new_folder: Path) -> int:
    """Rewrite stored paths to the new runs folder, and return the number of runs.

    A branch names its parent's checkpoint by an absolute path, in the database and in adapter configs.
    """

    def quoted(folder: object) -> str:
        return json.dumps(f"{folder}/")[:-1]

    with closing(open_database(unpacked)) as database, database.writing() as connection:
        if connection.exec_driver_sql("PRAGMA quick_check").scalar() != "ok":
            raise ValueError("its database is damaged")
        for old in old_folders:
            connection.exec_driver_sql(
                "UPDATE runs SET sources = replace(sources, :old, :new), "
                "provenance = replace(provenance, :old, :new)",
                {"old": quoted(old), "new": quoted(new_folder)},
            )
        count = int(connection.exec_driver_sql("SELECT count(*) FROM runs").scalar_one())
    for config in unpacked.runs.rglob("adapter_config.json"):
        checkpoint = unpacked.runs.joinpath(*config.relative_to(unpacked.runs).parts[:3])
        text = moved = config.read_text(encoding="utf-8")
        for old in old_folders:
            moved = moved.replace(quoted(old), quoted(new_folder))
        if moved != text:
            was_complete = checkpoints.is_complete(checkpoint)
            config.unlink()  # It may be a link to another checkpoint's.
            config.write_text(moved, encoding="utf-8")
            if was_complete:
                checkpoints.mark_complete(checkpoint)
    return count


def _move_into_home(unpacked: Home, home: Home) -> None:
    """Move the unpacked files into place. The database goes last, since it makes the runs appear."""
    tasks = [
        (each, home.tasks / each.relative_to(unpacked.tasks))
        for each in unpacked.tasks.rglob("*")
        if each.is_file()
    ]
    for source, target in tasks:
        if target.exists() and not filecmp.cmp(source, target, shallow=False):
            raise BadInput(f"{target} differs from the backup's. Move it away, and restore again.")
    for source, target in [*tasks, *((each, home.runs / each.name) for each in unpacked.runs.glob("*"))]:
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
    for suffix in ("-wal", "-shm"):
        Path(f"{home.database}{suffix}").unlink(missing_ok=True)
    unpacked.database.replace(home.database)
