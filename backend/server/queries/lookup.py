"""Finding a run or an episode from the id or name that a user gave."""

from difflib import get_close_matches

from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas.runs import Fork, StoredEpisode
from rollboard.storage import episodes, runs, sweeps
from rollboard.storage.database import Row

_MAX_NAMES_SEARCHED = 500


def find_run(connection: Connection, reference: str) -> Row:
    """Return the run with this id or, failing that, this name. Raises as `require_one` does."""
    try:
        return runs.by_id(connection, reference) or require_one(
            "run", reference, runs.by_name(connection, reference)
        )
    except NotFound as error:
        if not (names := runs.newest_names(connection, _MAX_NAMES_SEARCHED)):
            raise
        close = get_close_matches(reference[:200], names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The newest is {names[0]!r}."
        raise NotFound(f"{error} {hint}") from None


def require_one(kind: str, reference: str, found: list[Row]) -> Row:
    """Return the only row in `found`. Raises NotFound if there is none, and BadInput for several."""
    if len(found) > 1:
        ids = ", ".join(row["id"] for row in sorted(found, key=lambda row: -row["created_at"]))
        raise BadInput(f"Several {kind}s have that name. Give an id, listed here from the newest: {ids}.")
    if not found:
        raise NotFound(f"There is no {kind} {reference!r}. `rollboard {kind}s` lists them.")
    return found[0]


def find_episode(connection: Connection, number: int) -> StoredEpisode:
    """Return a complete episode with its forks, or raise NotFound."""
    return StoredEpisode(**find_packed_episode(connection, number))


def find_packed_episode(connection: Connection, number: int) -> Row:
    """Return the fields of a `StoredEpisode`, with its turns still packed, or raise NotFound."""
    if (row := episodes.get(connection, number)) is None:
        raise NotFound(f"There is no episode {number}. `rollboard replay RUN` lists a run's episodes.")
    forks = [Fork(**each) for each in episodes.related_forks(connection, number)]
    origin = next((each for each in forks if each.episode == number), None)
    return row | {"forked_from": origin, "forks": [each for each in forks if each.parent == number]}


def find_sweep(connection: Connection, reference: str) -> Row:
    return require_one("sweep", reference, sweeps.find(connection, reference))
