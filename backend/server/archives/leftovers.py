"""Deleting what killed imports, backups and restores have left in the data folder."""

import shutil
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from rollboard.backend.core.home import Home
from rollboard.backend.core.scratch import abandoned_folders
from rollboard.storage import runs
from rollboard.storage.database import Database

UPLOAD, IMPORT, BACKUP, RESTORE = "tmp", ".import-", ".backup-", ".restore-"
# An import's files move into place just before its rows commit. It first leaves a file `moved-RUN`.
MOVED = "moved-"


def remove_leftovers(database: Database, home: Home) -> None:
    """Delete the scratch folders that no live process holds."""
    places = [(home.uploads, UPLOAD), (home.runs, IMPORT), (home.runs, BACKUP), (home.path, RESTORE)]
    for folder in (each for place in places for each in abandoned_folders(*place)):
        with suppress(OperationalError):  # The store is busy, so it waits for the next call.
            for note in folder.glob(f"{MOVED}?*"):
                run_id = note.name.removeprefix(MOVED)
                with database.writing() as connection:  # So no other import is about to commit that id.
                    if run_id.isalnum() and runs.by_id(connection, run_id) is None:
                        shutil.rmtree(home.run_folder(run_id).path, ignore_errors=True)
            shutil.rmtree(folder, ignore_errors=True)
