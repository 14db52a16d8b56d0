"""Playing a stored episode's actions again, and finding where the environment first answers otherwise."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import JsonValue

from rollboard.backend.core.diffs import differing_fields, shown
from rollboard.backend.core.episodes import Episode, JsonObject, Turn
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.pool import Batch
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas.replay import Difference


@contextmanager
def env_for(rollout_runner: EnvRolloutRunner, stored: Episode) -> Iterator[RetryingEnv]:
    batch = Batch(rollout_runner.pool)
    if rollout_runner.pool.max_resets > 1 and stored.first_observation is not None:
        # The server ignores seeds, so it is reset until this case comes up.
        batch.cases[stored.scenario.key] = rollout_runner.task.fingerprint(stored.first_observation)
    with closing(RetryingEnv(rollout_runner.task, batch)) as game:
        yield game


def replay(task: Task, game: RetryingEnv, stored: Episode, turns: int) -> Difference | None:
    """Leaves the game after that many turns. Raises EnvironmentFailure, which is never a difference."""
    first = game.reset(stored.scenario).observation
    if difference := _observed(task, 0, stored.first_observation or {}, first):
        return difference
    for number, turn in enumerate(stored.turns[:turns], start=1):
        # Anything else never reached the server, or got no answer.
        was_answered = turn.action is not None and (turn.observation is not None or turn.invalid_reason)
        if was_answered and (difference := _step(task, game, number, turn, _ended_at(stored, number))):
            return difference
    return None


def _ended_at(stored: Episode, number: int) -> bool | None:
    """Whether the server said `done` after that turn. None if the record does not tell."""
    if number < len(stored.turns):
        # A turn without a prompt may have been played by hand, where a session can go on past its end.
        return False if stored.turns[number - 1].prompt else None
    if stored.stop_reason == "grader_error":  # That has replaced how it ended.
        return None
    return stored.stop_reason == "done"


def _step(task: Task, game: RetryingEnv, number: int, turn: Turn, ended: bool | None) -> Difference | None:
    try:
        result = game.step(turn.action or {})
    except InvalidAction as refusal:
        now = f"refused: {shown(str(refusal))}"
        return (
            None
            if turn.invalid_reason
            else Difference(turn=number, field="the action", stored="accepted", now=now)
        )
    if turn.observation is None:
        return Difference(turn=number, field="the action", stored="refused", now="accepted")
    return (
        _observed(task, number, turn.observation, result.observation)
        or _first(number, "reward", turn.reward, result.reward)
        or _first(number, "done", result.done if ended is None else ended, result.done)
    )


def _observed(task: Task, turn: int, stored: JsonObject, now: JsonObject) -> Difference | None:
    return _first(turn, "observation", task.stable_part(stored), task.stable_part(now))


def _first(turn: int, name: str, stored: JsonValue, now: JsonValue) -> Difference | None:
    for field, before, after in differing_fields(stored, now, name):
        return Difference(turn=turn, field=field, stored=before, now=after)
    return None
