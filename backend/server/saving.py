"""Keeping a session as a run of one episode."""

import time

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode
from rollboard.backend.schemas.endpoints import Description
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import episodes, runs
from rollboard.storage.database import Database


def save_session(database: Database, spec: RunSpec, description: Description, episode: Episode) -> int:
    """Returns the episode's number. Its split keeps it out of comparisons, and it names all who played."""
    players = list(dict.fromkeys(turn.player or "" for turn in episode.turns))
    evaluation = spec.evaluation.model_copy(update={"policies": players[:32]})
    spec = spec.model_copy(update={"kind": "eval", "evaluation": evaluation})
    with database.writing() as connection:
        _, run = add_run(
            connection, spec, description, "session", status="succeeded", sources={}, finished_at=time.time()
        )
        runs.add_provenance(connection, run, {"source": "inspector", "environment": description.url})
        where = {"run": run, "attempt": 0, "split": "inspector", "policy": " + ".join(players), "step": 0}
        return episodes.add(connection, [where | episode_row(PlayedEpisode(episode=episode))])[0]
