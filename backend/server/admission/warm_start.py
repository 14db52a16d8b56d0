"""Reading a warm start's transcripts from a file or an earlier run, and keeping a copy with the new run."""

from functools import lru_cache
from pathlib import Path

from rollboard.backend.config.warm_start import WarmStartSettings
from rollboard.backend.core import files
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.packing import unpack
from rollboard.backend.schemas.runs import UNFINISHED
from rollboard.backend.training.transcripts import MAX_CHARACTERS, copy_path, episode_lines, read_file
from rollboard.storage import episodes, runs
from rollboard.storage.database import Database

_EPISODE_BATCH_SIZE = 200
_CACHED_SOURCES = 2  # The launch form asks at every change, and a sweep for every cell.


def read_transcripts(settings: WarmStartSettings, database: Database, home: Home) -> str:
    """Return the text of the run's copy. Raises BadInput if the source cannot be read, or has no example."""
    try:
        if settings.kind == "run":
            return _from_run(settings.source, database, home)
        path = Path(settings.source).expanduser()
        found = path.stat() if path.exists() else None
        return _from_file(path, found and (found.st_mtime_ns, found.st_size))
    except BadInput as error:
        cause = str(error)
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}."
    except UnicodeError:
        cause = "it is cut off, or is not text. Save it as UTF-8."
    raise BadInput(f"warm_start.source: {settings.source}: {cause}")


def store_transcripts(folder: RunFolder, text: str | None, stored: dict[str, Path] | None = None) -> None:
    """Replace a run's copy, or with None remove it. Runs that are given one `stored` share equal files."""
    path, stored = copy_path(folder), {} if stored is None else stored
    try:
        path.unlink(missing_ok=True)  # Never written in place, since other runs may link to it.
        if text is None:
            return
        folder.path.mkdir(parents=True, exist_ok=True)
        if text in stored:
            files.link_or_copy(stored[text], path)
        else:
            path.write_text(text, encoding="utf-8")
            files.fsync(stored.setdefault(text, path))
    except OSError as error:
        raise BadInput(f"warm_start.source: its examples cannot be saved: {error.strerror}.") from None


@lru_cache(_CACHED_SOURCES)
def _from_file(path: Path, _version: object) -> str:
    return read_file(path)


def _from_run(run_id: str, database: Database, home: Home) -> str:
    with database.reading() as connection:
        run = runs.by_id(connection, run_id)
        heirs = [] if run else runs.warm_started_from(connection, run_id)
    if run is None:
        # It was deleted, but a run that learnt from it can still be cloned or edited.
        for heir in heirs:
            if (path := copy_path(home.run_folder(heir["id"]))).is_file():
                return path.read_text(encoding="utf-8")
        raise BadInput("there is no run with that id. `rollboard runs` lists them.")
    if run["status"] in UNFINISHED:
        raise BadInput("that run has not finished. Wait for it, or stop it.")
    return _successful_episodes(database, run["number"], (run_id, run["attempt"], run["finished_at"]))


@lru_cache(_CACHED_SOURCES)
def _successful_episodes(database: Database, run: int, _version: object) -> str:
    """Return the distinct turns of a run's successful training episodes: the newest, as many as fit."""
    with database.reading() as connection:
        played = episodes.summaries(connection, run, "train")
    ids = [each["id"] for each in reversed(played) if each["success"]]
    lines: dict[str, None] = {}
    characters = 0
    for start in range(0, len(ids), _EPISODE_BATCH_SIZE):
        with database.reading() as connection:
            rows = episodes.get_many(connection, ids[start : start + _EPISODE_BATCH_SIZE])
        newest_first = (Episode(**unpack(row["episode"])) for row in reversed(rows))
        for line in (line for episode in newest_first for line in episode_lines(episode)):
            characters += 0 if line in lines else len(line)
            if characters > MAX_CHARACTERS:
                return "".join(lines)
            lines[line] = None
    if not lines:
        raise BadInput(
            f"none of that run's {len(played):,} training episodes is a success with a turn to learn from."
            if played
            else "that run has no training episodes. Its validation and held-out ones are never used."
        )
    return "".join(lines)
