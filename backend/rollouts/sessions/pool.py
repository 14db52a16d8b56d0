"""An endpoint's sessions, and what the episodes of one batch share."""

import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.rollouts.sessions.outages import OutageWatch

MAX_RESETS = 200


@dataclass
class Pool:
    endpoint: Endpoint
    slots: Slots
    # Whether a seed and actions lead to one state. Then a session can be given up and found again.
    replays: bool = False
    max_resets: int = 1  # In search of a given case.
    retries: int = 4
    slot_wait_seconds: float = math.inf
    watch: OutageWatch = field(default_factory=OutageWatch)
    # A first move that has worked, to test the server with when another fails.
    known_good: tuple[Scenario, JsonObject] | None = None


class Batch:
    """Episodes that are played together."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.cases: dict[str, str] = {}  # The first observation of each scenario, which its group must share.
        self.holders: dict[object, Callable[[], bool]] = {}  # Who has a session, and how to ask for it.
        self._results: dict[Hashable, Future[StepResult]] = {}
        self._lock = threading.Lock()

    def once(self, path: Hashable, play: Callable[[], StepResult]) -> StepResult:
        """Where the server replays, the first to reach a move makes it for all."""
        if not self.pool.replays:
            return play()
        mine: Future[StepResult] = Future()
        with self._lock:
            result = self._results.setdefault(path, mine)
        if result is mine:
            try:
                mine.set_result(play())
            except Exception as error:  # noqa: BLE001 - `result()` raises it again.
                mine.set_exception(error)
        return result.result()

    def make_room(self) -> bool:
        """Close one idle session that can be replayed. Says whether there was one."""
        return self.pool.replays and any(release() for release in self.holders.copy().values())
