"""Forking and re-running stored episodes."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import build_spec
from rollboard.backend.config.outside_spec import parse_stored_spec, require_run_spec
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.events import PlayedEpisode, ReplayOrder
from rollboard.backend.schemas.inspector import BY_HAND
from rollboard.backend.schemas.replay import ForkRequest, Rerun, RerunRequest
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.checks import require_fit
from rollboard.backend.server.admission.resolve import locate_policy
from rollboard.backend.server.admission.run_names import to_run_id
from rollboard.backend.server.queries.lookup import find_episode, find_run
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import endpoints, episodes, runs
from rollboard.storage.database import Database


class Forks:
    """Plays forks and re-runs at once, outside the queue.

    A child process does the playing, since it loads models and users' code.
    """

    def __init__(self, home: Home, database: Database, catalog: Catalog) -> None:
        self._home, self._database, self._catalog = home, database, catalog

    def fork(self, number: int, request: ForkRequest) -> StoredEpisode:
        """Replay an episode up to a turn, go on with other replies or another policy, and store it."""
        if not request.replies and request.policy is None:
            raise BadInput("Give a reply to play at that turn, a policy to hand over to, or both.")
        with self._database.reading() as connection:
            parent = find_episode(connection, number)
            run = find_run(connection, parent.run_id)
            if request.turn > (last := parent.episode.last_fork_turn):
                turns = f"1 to {last}" if last > 1 else "1"
                raise BadInput(f"turn: this episode can be forked at turn {turns}.")
            order = self._build_order(connection, [parent], request.endpoint)
            order.fork, order.parent_policy = request, parent.policy
            if (policy := request.policy) is not None:
                own = [each["name"] for each in runs.list_checkpoints(connection, run["number"])]
                reference = f"{run['id']}:{policy}" if policy in own else policy
                reference = to_run_id(reference, connection, self._home)
                order.model = locate_policy(reference, order.spec, connection, self._home, self._catalog)
        episode = without_secrets(Episode(**self._catalog.play("The fork", order)))
        players = [BY_HAND] if request.replies else []
        if policy is not None:
            players.append(policy)
        where = {"run": run["number"], "attempt": run["attempt"], "split": "fork", "step": parent.step}
        row = where | {"policy": " + ".join(players)} | episode_row(PlayedEpisode(episode=episode))
        with self._database.writing() as connection:
            (fork_id,) = episodes.add(connection, [row])
            episodes.add_fork(connection, fork_id, number, request.turn)
            return find_episode(connection, fork_id)

    def delete(self, number: int) -> None:
        with self._database.writing() as connection:
            if find_episode(connection, number).split not in ("fork", "inspector"):
                raise BadInput(
                    "Only a fork or a saved session can be deleted. A run's own episodes stay with it."
                )
            episodes.remove(connection, number)

    def rerun(self, request: RerunRequest) -> list[Rerun]:
        """Play stored episodes of one run again, and report how each went. Nothing is stored."""
        with self._database.reading() as connection:
            stored = [find_episode(connection, each) for each in request.episodes]
            if len({each.run_id for each in stored}) > 1:
                raise BadInput("episodes: they must belong to one run.")
            order = self._build_order(connection, stored, request.endpoint)
        return [Rerun(**each) for each in self._catalog.play("The re-run", order)]

    def _build_order(
        self, connection: Connection, stored: Sequence[StoredEpisode], endpoint: str | None
    ) -> ReplayOrder:
        run = find_run(connection, stored[0].run_id)
        spec = require_run_spec(
            parse_stored_spec(run["spec"]), "Rollboard has no environment to play its episodes in"
        )
        preflight = endpoints.preflight(connection, run["number"])
        if has_moved := endpoint not in (None, spec.server):
            # The run's token belongs to the run's own server.
            moved: dict[str, Any] = {"endpoint": endpoint, "endpoint_token_variable": None}
            spec = build_spec(run["spec"] | moved, {"cpu": {}})
            require_fit(spec, self._catalog.info(spec))
        return ReplayOrder(
            spec=spec,
            home=self._home.path,
            preflight=preflight,
            has_moved=has_moved,
            episodes={each.id: each.episode for each in stored},
        )
