"""Whether a server turned an action down, or merely failed when it was sent."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    EnvironmentFailure,
    HungUp,
    InvalidAction,
    Refusal,
)
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.sessions.lease import SessionLease
from rollboard.backend.rollouts.sessions.pool import Pool

_GUESSES = 6
_TRIES_PER_TEST = 3
# True is the doubted action, False another. Irregular, so that no periodic fault can imitate it.
_CROSS_CHECK = (True, False, False, True, True)


@dataclass(frozen=True)
class RefusalClassifier:
    """Tests on new connections, in the seat of the episode that failed."""

    task: Task
    pool: Pool
    seat: SessionLease

    def is_rejected(
        self,
        failure: Refusal | HungUp,
        scenario: Scenario,
        actions: Sequence[JsonObject],
        observation: JsonObject,
    ) -> bool:
        """Of the last action. It must fail every time, while the server takes another."""
        *before, action = actions
        suspicion = self.task.suspicion(failure, action, observation)
        if suspicion in ("none", "certain"):
            return suspicion == "certain"
        doubted = partial(self._accepts, scenario, before, action)
        if doubted() is not False or doubted() is not False:
            return False
        if suspicion == "strong":
            known = self.pool.known_good
            control = partial(self._accepts, known[0], [], known[1]) if known else lambda: True
        else:
            others = (
                partial(self._accepts, scenario, before, each)
                for each in self._guesses(observation)
                if each != action
            )
            if (found := next((other for other in others if other()), None)) is None:
                return False
            control = found
        return all(doubted() is False if is_doubted else control() for is_doubted in _CROSS_CHECK)

    def server_works(self) -> bool:
        """By a reset and a step, since `/health` answers even when no episode can be played."""
        known, first = self.pool.known_good, None
        try:
            session, first = self.seat.start(known[0] if known else random.choice(self.task.first_scenarios))
            session.step(known[1] if known else random.choice([*self._guesses(first.observation)] or [{}]))
        except EnvironmentFailure as failure:
            may_be_a_rejection = isinstance(failure, HungUp) and first is not None and known is None
            return may_be_a_rejection or not isinstance(failure, ConnectionTrouble)
        finally:
            self.seat.hang_up()
        return True

    def _accepts(self, scenario: Scenario, before: Sequence[JsonObject], action: JsonObject) -> bool | None:
        """None if the test itself failed. Results are not compared, so it suits any server."""
        for _ in range(_TRIES_PER_TEST):
            try:
                session, _first = self.seat.start(scenario)
                for earlier in before:
                    session.step(earlier)
                with suppress(Refusal, HungUp):
                    session.step(action)
                    return True
                return False
            except (Refusal, ConnectionTrouble):
                continue
            finally:
                self.seat.hang_up()
        return None

    def _guesses(self, observation: JsonObject) -> Iterator[JsonObject]:
        """Actions that the server should accept."""
        if self.pool.known_good is not None:
            yield self.pool.known_good[1]
        if (write := self.task.random_reply) is not None:
            for seed in range(_GUESSES):
                with suppress(InvalidAction):
                    yield self.task.parse(write(observation, random.Random(seed)))
