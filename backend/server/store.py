"""Opening a data folder's store, and listing its runs when no server is up."""

from contextlib import closing

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.runs import UNFINISHED, RunSummary
from rollboard.backend.server.queries import summaries
from rollboard.storage import runs
from rollboard.storage.database import Database, UnreadableStore


def open_database(home: Home) -> Database:
    """Open the store, creating or migrating it if need be. Raises BadInput if it cannot be read."""
    try:
        database = Database(home.database)
    except UnreadableStore as error:
        raise BadInput(str(error)) from None
    summaries.fill_missing(database)
    return database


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
