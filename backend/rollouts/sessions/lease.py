"""One episode's slot and socket."""

import random
import time
from collections.abc import Callable
from typing import TextIO

from rollboard.backend.core.episodes import Scenario
from rollboard.backend.envs.environment import OutOfTime, ServerFull, StepResult
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.rollouts.sessions.pool import Batch

_FULL_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 0.5


class NoRoom(Exception):
    """No session is free just now, and the caller would rather play with those that it has."""


class SessionLease:
    """The slot is kept while the socket is replaced, so a retry never loses its place."""

    def __init__(self, batch: Batch, release_if_idle: Callable[[], bool]) -> None:
        self._batch, self._pool, self._release_if_idle = batch, batch.pool, release_if_idle
        self._slot: TextIO | None = None
        self.session: OpenEnvSession | None = None

    def take_slot(self, may_wait: bool = True) -> None:
        if self._slot is not None:
            return
        started = time.monotonic()

        def make_room() -> bool:
            self._pool.endpoint.seconds_to_wait()
            if self._pool.watch.stop_requested.is_set() and time.monotonic() > started + _FULL_SECONDS:
                raise OutOfTime("The run was stopped while it waited for a session.")
            if time.monotonic() > started + self._pool.slot_wait_seconds:
                raise OutOfTime("Every session of this endpoint is in use by a run. Try again later.")
            return self._batch.make_room()

        self._slot = self._pool.slots.take(make_room) if may_wait else self._pool.slots.try_take()
        if self._slot is None:
            raise NoRoom
        self._batch.holders[self] = self._release_if_idle

    def start(self, scenario: Scenario, may_wait: bool = True) -> tuple[OpenEnvSession, StepResult]:
        """Always on a new connection: many servers carry state from one episode into the next."""
        self.take_slot(may_wait)
        started, pause = time.monotonic(), 0.02
        while True:
            self.hang_up()
            self.session = OpenEnvSession(self._pool.endpoint)
            try:
                return self.session, self.session.reset(scenario)
            except ServerFull:
                # Someone outside this data folder has the session, or an abandoned step still does.
                if not may_wait:
                    raise NoRoom from None
                if (
                    time.monotonic()
                    > max(started, self._pool.endpoint.traffic.last_answer_at) + _FULL_SECONDS
                ):
                    raise
            if not self._batch.make_room():
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def hang_up(self) -> None:
        if self.session is not None:
            self.session.close()
            self.session = None

    def leave(self) -> bool:
        """Says whether a slot was given back."""
        self.hang_up()
        slot, self._slot = self._slot, None
        if slot is not None:
            del self._batch.holders[self]
            slot.close()
        return slot is not None
