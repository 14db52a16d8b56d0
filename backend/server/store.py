"""Opening a data folder's store, and listing its runs when no server is up."""

import logging
import time
from contextlib import closing

from sqlalchemy.exc import OperationalError

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.packing import pack
from rollboard.backend.schemas.runs import UNFINISHED, RunSummary
from rollboard.backend.server.queries import summaries
from rollboard.storage import episodes, runs
from rollboard.storage.database import Database, UnreadableStore

logger = logging.getLogger(__name__)

_TRANSACTION_SECONDS = 1


def open_database(home: Home) -> Database:
    """Open the store, creating or migrating it if need be. Raises BadInput if it cannot be read."""
    try:
        database = Database(home.database)
    except UnreadableStore as error:
        raise BadInput(str(error)) from None
    summaries.fill_missing(database)
    _pack_old_episodes(database)
    return database


def _pack_old_episodes(database: Database) -> None:
    """Pack the episodes that an earlier release stored in full, and give the space back.

    Both forms can be read, so this may be cut short at any point. The next opening goes on with it.
    """
    with database.reading() as connection:
        if not (has_more := episodes.has_unpacked(connection)):
            return
    logger.warning("Packing the episodes that an earlier Rollboard stored. This happens once.")
    try:
        while has_more:
            with database.writing() as connection:
                deadline = time.monotonic() + _TRANSACTION_SECONDS
                while has_more and time.monotonic() < deadline:
                    has_more = episodes.pack_next(connection, pack)
    except OperationalError as error:
        logger.warning("The rest will be packed at the next start: %s.", error.orig)
    database.shrink()


def list_runs_without_server(home: Home, search: str, limit: int, archived: bool) -> list[RunSummary]:
    """List runs as a runner would, without the second that it takes to import and start the API."""
    with closing(open_database(home)) as database:
        with database.reading() as connection:
            has_work = bool(runs.with_status(connection, UNFINISHED))
        if has_work or any(home.outbox.glob("[!.]*")):
            from rollboard.backend.server.scheduling.supervisor import Supervisor

            with Supervisor(home, database).running():
                pass  # Its first tick stores jobs' events, notices a lost job and starts a queued one.
        with database.reading() as connection:
            return summaries.list_runs(connection, search, limit, archived)
