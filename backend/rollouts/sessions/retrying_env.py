"""One episode on a remote server, kept correct through drops, timeouts and restarts."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    EnvironmentFailure,
    HungUp,
    InvalidAction,
    OutOfTime,
    Refusal,
    ServerFull,
    StepResult,
    TimedOut,
)
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.sessions.lease import SessionLease
from rollboard.backend.rollouts.sessions.pool import Batch
from rollboard.backend.rollouts.sessions.refusals import RefusalClassifier

FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 5.0
_MAX_OUTAGES_PER_MOVE = 3
# A server with an idle time-out goes on answering from a closed environment.
TRUSTED_IDLE_SECONDS = 2.0


class Diverged(EnvironmentFailure):
    """The server did not come back to the episode's state."""


class RetryingEnv:
    """An `Environment` for one episode, which survives the loss of its connection.

    Whatever happens to the socket, a result belongs to the state before it. A step is never sent twice to one
    session, since the first may have been applied: a retry opens a new session, resets it, replays the
    earlier actions and checks that they give the same results. The same replay lets an idle episode lend its
    slot to another.

    `step` raises `InvalidAction` only for an action that the server is found to reject. Once retries are used
    up, anything else is an `EnvironmentFailure`. With `may_wait` off, `reset` raises `NoFreeSession` instead
    of waiting for a session.
    """

    def __init__(self, task: Task, batch: Batch, may_wait: bool = True) -> None:
        self._task, self._batch, self._pool, self._may_wait = task, batch, batch.pool, may_wait
        self._lease = SessionLease(batch, self.release_if_idle)
        self._classifier = RefusalClassifier(task, self._pool, self._lease)
        self._busy = threading.Lock()
        self._results: list[StepResult] = []
        self._actions: list[JsonObject] = []
        self._position = 0  # How many of the actions the open session has had.
        self._used_at = 0.0

    @property
    def is_connected(self) -> bool:
        return self._lease.session is not None

    def reset(self, scenario: Scenario) -> StepResult:
        self._scenario = scenario
        result = self._perform((scenario.key,), self._attempt_reset)
        self._results, self._may_wait = [result], True
        return result

    def step(self, action: JsonObject) -> StepResult:
        actions = [*self._actions, action]
        path = (self._scenario.key, json.dumps(actions, sort_keys=True))
        result = self._perform(path, lambda: self._attempt_step(action))
        self._actions, self._results = actions, [*self._results, result]
        return result

    def state(self) -> JsonObject | None:
        """Return the server's state, or None if it has none to give or no session is open."""
        with self._busy, suppress(EnvironmentFailure):
            try:
                return self._lease.session.state() if self._lease.session else None
            except ConnectionTrouble:
                self._lease.disconnect()
        return None

    def release_if_idle(self) -> bool:
        """Give up the session and its slot unless a request is under way. Return whether one was freed."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            return self._lease.close()
        finally:
            self._busy.release()

    def close(self) -> None:
        with self._busy:
            self._lease.close()

    def _perform(self, path: tuple[str, ...], attempt: Callable[[], StepResult]) -> StepResult:
        def play() -> StepResult:
            with self._busy:
                result = self._retry(attempt)
                self._used_at = time.monotonic()
                return result

        return self._batch.run_once(path, play)

    def _retry(self, attempt: Callable[[], StepResult]) -> StepResult:
        """Call `attempt` until it works, backing off after connection errors and waiting out outages.

        Any other failure is retried only once: an answer that is wrong twice will not improve.
        """
        pool, watch = self._pool, self._pool.watch
        self._lease.acquire_slot(self._may_wait)
        errors = wrong_answers = outages = 0
        since = time.time()
        while not watch.is_still_down(self._classifier.server_works):
            try:
                return attempt()
            except OutOfTime:
                raise
            except EnvironmentFailure as failure:
                self._lease.disconnect()
                pool.endpoint.traffic.record_error()
                if not isinstance(failure, ConnectionTrouble):
                    if (wrong_answers := wrong_answers + 1) > min(1, pool.retries):
                        raise
                    continue
                errors += 1
                may_wait_out = outages < _MAX_OUTAGES_PER_MOVE and self._looks_like_outage(failure, errors)
                if may_wait_out and watch.wait_out(str(failure), since, self._classifier.server_works):
                    errors, outages, since = 0, outages + 1, time.time()
                elif errors > pool.retries or watch.abandoned or not self._back_off(errors):
                    raise
        raise EnvironmentFailure(f"The server is down. {watch.abandoned.cause if watch.abandoned else ''}")

    def _looks_like_outage(self, failure: ConnectionTrouble, errors: int) -> bool:
        if isinstance(failure, ServerFull):
            # Episodes that cannot give up their sessions may be the ones that fill it.
            return self._pool.replays or len(self._batch.holders) == 1
        return isinstance(failure, TimedOut) or errors >= self._pool.retries

    def _back_off(self, errors: int) -> bool:
        """Pause before a retry. Return False if the run was stopped meanwhile."""
        seconds = min(FIRST_BACKOFF_SECONDS * 3 ** (errors - 1), _LONGEST_BACKOFF_SECONDS)
        return not self._pool.watch.stop_requested.wait(min(seconds, self._pool.endpoint.seconds_left))

    def _attempt_reset(self) -> StepResult:
        session, result = self._reset_to_case()
        if not self._task.state_fields:
            return result
        state = session.state()
        wanted = {name: state[name] for name in self._task.state_fields if name in state}
        return replace(result, observation={**result.observation, "state": wanted})

    def _reset_to_case(self) -> tuple[OpenEnvSession, StepResult]:
        """Reset until the observation is the one that this scenario first gave."""
        session, result = self._lease.start(self._scenario, self._may_wait)
        self._position, resets = 0, 1
        wanted = self._batch.cases.setdefault(self._scenario.key, self._task.fingerprint(result.observation))
        while self._task.fingerprint(result.observation) != wanted:
            if resets >= self._pool.max_resets:
                tries = "a reset" if resets == 1 else f"{resets} resets"
                raise Diverged(f"The server ignores the seed, and {tries} did not bring the same case back.")
            result, resets = session.reset(self._scenario), resets + 1
        return session, result

    def _replay_to_current_state(self) -> OpenEnvSession:
        """Return a session at this episode's state, replaying the actions that it has not had."""
        replay_seconds = sum(result.seconds or 0 for result in self._results)
        is_stale = time.monotonic() - self._used_at > max(TRUSTED_IDLE_SECONDS, replay_seconds)
        session = self._lease.session
        if session is None or (is_stale and self._pool.replays):
            session = self._reset_to_case()[0]
        for action, stored in zip(
            self._actions[self._position :], self._results[self._position + 1 :], strict=True
        ):
            self._position += 1
            try:
                is_same = self._comparable(session.step(action)) == self._comparable(stored)
            except Refusal as refusal:
                raise Diverged(f"Turn {self._position} was refused when replayed. {refusal}") from None
            if not is_same:
                raise Diverged(f"Turn {self._position} went another way when it was replayed.")
        return session

    def _comparable(self, result: StepResult) -> object:
        return self._task.fingerprint(result.observation), result.reward, result.done

    def _attempt_step(self, action: JsonObject) -> StepResult:
        session = self._replay_to_current_state()
        try:
            result = session.step(action)
        except (Refusal, HungUp) as failure:
            actions, observation = [*self._actions, action], self._results[-1].observation
            if not self._classifier.is_rejected(failure, self._scenario, actions, observation):
                raise
            if not (isinstance(failure, Refusal) and failure.code == "VALIDATION_ERROR"):
                self._lease.disconnect()  # It is closed, or may have stepped.
            closing = "The server closes the session whenever it gets this action. "
            raise InvalidAction(f"{closing if isinstance(failure, HungUp) else ''}{failure}") from None
        self._position += 1
        if not self._actions:
            self._pool.known_good = (self._scenario, action)
        return result
