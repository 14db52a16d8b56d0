"""Finding a run or an episode from what a user gave."""

from sqlalchemy import Connection

from rollboard.backend.errors import BadInput, NotFound
from rollboard.backend.records import Fork, StoredEpisode
from rollboard.storage import episodes, runs
from rollboard.storage.database import Row


def find_run(connection: Connection, reference: str) -> Row:
    if row := runs.by_id(connection, reference):
        return row
    named = runs.by_name(connection, reference)
    if len(named) > 1:
        raise BadInput(f"Several runs have that name. Give an id: {', '.join(row['id'] for row in named)}.")
    if not named:
        raise NotFound(f"There is no run {reference!r}. `rollboard runs` lists them.")
    return named[0]


def find_episode(connection: Connection, number: int) -> StoredEpisode:
    if (row := episodes.whole(connection, number)) is None:
        raise NotFound(f"There is no episode {number}. `rollboard replay RUN` lists a run's episodes.")
    forks = [Fork(**each) for each in episodes.related_forks(connection, number)]
    origin = next((each for each in forks if each.episode == number), None)
    return StoredEpisode(**row, forked_from=origin, forks=[each for each in forks if each.parent == number])
