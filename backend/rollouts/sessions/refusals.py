"""Deciding whether a server rejected an action, or merely failed when it was sent."""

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

_RANDOM_CANDIDATES = 6
_TRIES_PER_TEST = 3
# True sends the suspect action, False a control. Irregular, so that no periodic fault can imitate it.
_CROSS_CHECK = (True, False, False, True, True)


@dataclass(frozen=True)
class RefusalClassifier:
    """Finds out by experiment whether a failed step was the policy's fault.

    A server reports a bad action and its own bugs in the same ways, but only the first may be penalised. The
    tests run on new connections, in the slot of the episode that failed.
    """

    task: Task
    pool: Pool
    lease: SessionLease

    def is_rejected(
        self,
        failure: Refusal | HungUp,
        scenario: Scenario,
        actions: Sequence[JsonObject],
        observation: JsonObject,
    ) -> bool:
        """Return whether the server rejects the last of `actions`.

        Unless the task can tell from `failure` alone, it must fail every time while a control is accepted.
        """
        *before, action = actions
        suspicion = self.task.suspicion(failure, action, observation)
        if suspicion in ("none", "certain"):
            return suspicion == "certain"
        suspect = partial(self._accepts, scenario, before, action)
        if suspect() is not False or suspect() is not False:
            return False
        if suspicion == "strong":
            known = self.pool.known_good
            control = partial(self._accepts, known[0], [], known[1]) if known else lambda: True
        else:
            others = (
                partial(self._accepts, scenario, before, each)
                for each in self._candidate_actions(observation)
                if each != action
            )
            if (found := next((other for other in others if other()), None)) is None:
                return False
            control = found
        return all(suspect() is False if is_suspect else control() for is_suspect in _CROSS_CHECK)

    def server_works(self) -> bool:
        """Probe with a reset and a step, since `/health` answers even when no episode can be played."""
        known, first = self.pool.known_good, None
        try:
            session, first = self.lease.start(known[0] if known else random.choice(self.task.first_scenarios))
            candidates = self._candidate_actions(first.observation)
            session.step(known[1] if known else random.choice([*candidates] or [{}]))
        except EnvironmentFailure as failure:
            may_be_a_rejection = isinstance(failure, HungUp) and first is not None and known is None
            return may_be_a_rejection or not isinstance(failure, ConnectionTrouble)
        finally:
            self.lease.disconnect()
        return True

    def _accepts(self, scenario: Scenario, before: Sequence[JsonObject], action: JsonObject) -> bool | None:
        """Return whether `action` is accepted after `before`, or None if the test itself failed.

        Results are not compared, so this also suits a server that does not replay.
        """
        for _ in range(_TRIES_PER_TEST):
            try:
                session, _first = self.lease.start(scenario)
                for earlier in before:
                    session.step(earlier)
                with suppress(Refusal, HungUp):
                    session.step(action)
                    return True
                return False
            except (Refusal, ConnectionTrouble):
                continue
            finally:
                self.lease.disconnect()
        return None

    def _candidate_actions(self, observation: JsonObject) -> Iterator[JsonObject]:
        """Yield actions that the server should accept."""
        if self.pool.known_good is not None:
            yield self.pool.known_good[1]
        if (write := self.task.random_reply) is not None:
            for seed in range(_RANDOM_CANDIDATES):
                with suppress(InvalidAction):
                    yield self.task.parse(write(observation, random.Random(seed)))
