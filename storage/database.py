"""Opening the store, migrating it, and its transactions."""

import logging
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event

# Every revision that this version knows, oldest first. Listed here so that opening needs no Alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007")
MIGRATIONS = Path(__file__).parent / "migrations"
_BUSY_SECONDS = 30
_INCREMENTAL = 2  # SQLite's number for that mode of auto_vacuum.
_PAGES_PER_VACUUM = 4096
_KEPT_LOG_BYTES = 8 * 2**20

logger = logging.getLogger(__name__)

Row = dict[str, Any]


class UnreadableStore(Exception):
    """The file is not a Rollboard store, or is from a newer release. It was left untouched."""


class Database:
    """The SQLite file of one data folder.

    Opening it creates the file or migrates it to the latest revision, or raises UnreadableStore. Take a
    connection from `reading` or `writing`, and pass it to the query functions of this package.

    Threads may share one instance, and processes one file. In write-ahead-log mode readers are not blocked,
    and writers take turns, each waiting up to `_BUSY_SECONDS`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with FileLock(path.with_name(f"{path.name}.lock")):
            revision = stored_revision(path)
            self._engine = create_engine(
                URL.create("sqlite", database=str(path)),
                connect_args={"timeout": _BUSY_SECONDS},
                max_overflow=-1,
            )
            event.listen(self._engine, "connect", _configure)
            if revision != REVISIONS[-1]:
                self._migrate()
            if revision is None:
                self.shrink()
        self._version_connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
        self._version_lock = threading.Lock()

    def version(self) -> int:
        """Return a number that changes when any process commits. It reads no table, so it is cheap."""
        with self._version_lock:
            return int(self._version_connection.execute("PRAGMA data_version").fetchone()[0])

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a connection whose queries all see one consistent snapshot."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a connection in a transaction, which commits at the end or rolls back on an error.

        It takes the write lock at once, since upgrading a read would fail without waiting.
        """
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """Yield a plain sqlite3 connection that goes on seeing the store as it is now, for a backup."""
        with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
            yield connection

    def shrink(self) -> None:
        """Give the space of deleted rows back to the disk. On a full or busy one, the next call does it."""
        try:
            with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS)) as connection:
                if connection.execute("PRAGMA auto_vacuum").fetchall() != [(_INCREMENTAL,)]:
                    connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")  # Rewrites it, once.
                ((free,),) = connection.execute("PRAGMA freelist_count").fetchall()
                # In short transactions, which need little room and let other writers in.
                for _ in range(0, free, _PAGES_PER_VACUUM):
                    connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
                # Writers wait while this waits for readers, so it gives up soon.
                connection.executescript("PRAGMA busy_timeout=2000; PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.OperationalError as error:
            logger.warning("%s keeps its unused space for now: %s.", self._path, error)

    def close(self) -> None:
        self._version_connection.close()
        self._engine.dispose()

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def fold(text: str | None) -> str | None:
    """Return text in the form that a search compares. SQL can call it too."""
    return text and unicodedata.normalize("NFC", text.casefold())


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.create_function("fold", 1, fold, deterministic=True)
    connection.isolation_level = None  # Transactions are begun explicitly, and cover schema changes too.
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute(f"PRAGMA journal_size_limit={_KEPT_LOG_BYTES}")


def stored_revision(path: Path) -> str | None:
    """Return the file's schema revision, or None for a new store, without writing a byte.

    Raises UnreadableStore if this release cannot open it.
    """
    if not path.exists():
        return None
    # A read-only connection would create the write-ahead log's files if they are not there.
    in_use = any(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-journal"))
    uri = f"{path.absolute().as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS)) as connection:
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
                return None
            (revision,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise UnreadableStore(
            f"{path} cannot be read as a Rollboard store ({error}). It was left untouched. "
            "Move it away, or set ROLLBOARD_HOME to another folder."
        ) from None
    if revision not in REVISIONS:
        raise UnreadableStore(
            f"{path} was written by a newer Rollboard (format {revision}; this one has {REVISIONS[-1]}). "
            "It was left untouched. Upgrade Rollboard, or set ROLLBOARD_HOME to another folder."
        )
    return str(revision)
