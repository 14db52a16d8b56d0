"""An endpoint's sessions, and what the episodes of one batch share."""

import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import TypeVar

from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.rollouts.sessions.outages import OutageWatch

MAX_RESETS = 200

T = TypeVar("T")


@dataclass
class Pool:
    """An endpoint's sessions, and the rules for using them.

    A run has one, which all its episodes share; `access.build_pool` sets it up from the spec and the
    preflight. It holds no connections. `slots` limits how many are open at once, and each episode opens its
    own through a `SessionLease`.
    """

    endpoint: Endpoint
    slots: Slots
    # Whether a seed and actions lead to one state. If so, a session can be released and rebuilt later.
    replays: bool = False
    max_resets: int = 1  # How many resets may be spent on finding a given case.
    retries: int = 4
    slot_wait_seconds: float = math.inf
    watch: OutageWatch = field(default_factory=OutageWatch)
    # A first move that has worked, to test the server with when another fails.
    known_good: tuple[Scenario, JsonObject] | None = None


class Batch:
    """What the episodes of one `play` call share: their cases, their sessions and identical steps."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.cases: dict[str, str] = {}  # The first observation of each scenario, which its group must share.
        self.holders: dict[object, Callable[[], bool]] = {}  # Each lease with a slot, and how to release it.
        self._results: dict[Hashable, Future[StepResult]] = {}
        self._lock = threading.Lock()
        self._permits = threading.Semaphore(pool.slots.capacity)

    def run_limited(self, work: Callable[[], T]) -> T:
        """Run an episode's reset or step, with no more at work at once than the pool has sessions.

        More would only take each other's sessions. Threads that share a batch must all work through this.
        """
        with self._permits:
            return work()

    def run_once(self, path: Hashable, play: Callable[[], StepResult]) -> StepResult:
        """Return the result of `play`, calling it only once for each `path` if the server replays.

        A path is a scenario and the actions so far. The first episode to reach it plays it for all, and a
        failure is shared too. One that waits for it needs no session, and lends its permit meanwhile.
        """
        if not self.pool.replays:
            return play()
        future: Future[StepResult] = Future()
        with self._lock:
            result = self._results.setdefault(path, future)
        if result is future:
            try:
                future.set_result(play())
            except Exception as error:  # noqa: BLE001 - `result()` raises it again.
                future.set_exception(error)
        elif not result.done():
            self._permits.release()
            wait([result])
            self._permits.acquire()
        return result.result()

    def make_room(self) -> bool:
        """Close one idle session that can be replayed later. Return whether there was one."""
        return self.pool.replays and any(release() for release in self.holders.copy().values())
