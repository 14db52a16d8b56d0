"""One episode's hold on a server: a slot of the pool, and the connection that uses it."""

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


class NoFreeSession(Exception):
    """No session is free just now, and the caller would rather play with those that it has."""


class SessionLease:
    """A slot of the pool, and the websocket that is currently open on it.

    The two have separate lifetimes. `start` and `disconnect` replace the connection and keep the slot, so a
    retry never loses its place; only `close` gives the slot back. While it has one, the lease is listed in
    its batch, and others may call `release_if_idle` to ask for it. A closed lease can be started again. It is
    not thread-safe: `RetryingEnv` locks around it.
    """

    def __init__(self, batch: Batch, release_if_idle: Callable[[], bool]) -> None:
        self._batch, self._pool, self._release_if_idle = batch, batch.pool, release_if_idle
        self._slot: TextIO | None = None
        self.session: OpenEnvSession | None = None

    def acquire_slot(self, may_wait: bool = True) -> None:
        """Take a slot, unless the lease already has one.

        Raises `NoFreeSession` if none is free and it may not wait, and `OutOfTime` if the wait is too long or
        the run is stopped.
        """
        if self._slot is not None:
            return
        started = time.monotonic()

        def make_room() -> bool:
            self._pool.endpoint.seconds_to_wait()  # Raises OutOfTime past the deadline.
            if self._pool.watch.stop_requested.is_set() and time.monotonic() > started + _FULL_SECONDS:
                raise OutOfTime("The run was stopped while it waited for a session.")
            if time.monotonic() > started + self._pool.slot_wait_seconds:
                raise OutOfTime("Every session of this endpoint is in use by a run. Try again later.")
            return self._batch.make_room()

        self._slot = self._pool.slots.acquire(make_room) if may_wait else self._pool.slots.try_acquire()
        if self._slot is None:
            raise NoFreeSession
        self._batch.holders[self] = self._release_if_idle

    def start(self, scenario: Scenario, may_wait: bool = True) -> tuple[OpenEnvSession, StepResult]:
        """Open a new connection and reset it, retrying for a while if the server is full.

        A connection is never reused: many servers carry state from one episode into the next.
        """
        self.acquire_slot(may_wait)
        started, pause = time.monotonic(), 0.02
        while True:
            self.disconnect()
            self.session = OpenEnvSession(self._pool.endpoint)
            try:
                return self.session, self.session.reset(scenario)
            except ServerFull:
                # Someone outside this data folder has the session, or an abandoned step still does.
                if not may_wait:
                    raise NoFreeSession from None
                last_progress = max(started, self._pool.endpoint.traffic.last_answer_at)
                if time.monotonic() > last_progress + _FULL_SECONDS:
                    raise
            if not self._batch.make_room():
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def disconnect(self) -> None:
        """Close the connection and keep the slot."""
        if self.session is not None:
            self.session.close()
            self.session = None

    def close(self) -> bool:
        """Disconnect and release the slot. Return whether there was one to release."""
        self.disconnect()
        slot, self._slot = self._slot, None
        if slot is not None:
            del self._batch.holders[self]
            slot.close()
        return slot is not None
