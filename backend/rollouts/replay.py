"""Replaying a stored episode's actions, to find where the environment first answers differently."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import JsonValue

from rollboard.backend.core.diffs import differing_fields, format_json
from rollboard.backend.core.episodes import Episode, JsonObject
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.pool import Batch
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas.replay import Difference


@contextmanager
def open_replay_env(rollout_runner: EnvRolloutRunner, stored: Episode) -> Iterator[RetryingEnv]:
    """Yield an environment whose reset leads to the stored episode's case."""
    batch = Batch(rollout_runner.pool)
    if rollout_runner.pool.max_resets > 1 and stored.first_observation is not None:
        # The server ignores seeds, so it is reset until this case comes up.
        batch.cases[stored.scenario.key] = rollout_runner.task.fingerprint(stored.first_observation)
    with closing(RetryingEnv(rollout_runner.task, batch)) as env:
        yield env


def replay_episode(task: Task, env: RetryingEnv, stored: Episode, turns: int) -> Difference | None:
    """Replay the first `turns` turns of `stored`, and return the first difference, if any.

    With no difference, `env` is left at the state after those turns, ready to go on. Raises
    `EnvironmentFailure`, which is never a difference.
    """
    first = env.reset(stored.scenario).observation
    if difference := _compare_observations(task, 0, stored.first_observation or {}, first):
        return difference
    for number, turn in enumerate(stored.turns[:turns], start=1):
        # Anything else never reached the server, or got no answer.
        was_answered = turn.action is not None and (turn.observation is not None or turn.invalid_reason)
        if was_answered and (difference := _compare_step(task, env, number, stored)):
            return difference
    return None


def _was_done_after(stored: Episode, number: int) -> bool | None:
    """Return whether the server said `done` after that turn, or None if the record does not tell."""
    if number < len(stored.turns):
        # A turn without a prompt may have been played by hand, where a session can go on past its end.
        return False if stored.turns[number - 1].prompt else None
    if stored.stop_reason == "grader_error":  # That has replaced how it ended.
        return None
    return stored.stop_reason == "done"


def _compare_step(task: Task, env: RetryingEnv, number: int, stored: Episode) -> Difference | None:
    turn, ended = stored.turns[number - 1], _was_done_after(stored, number)
    try:
        result = env.step(turn.action or {})
    except InvalidAction as refusal:
        if turn.invalid_reason:
            return None
        now = f"refused: {format_json(str(refusal))}"
        return Difference(turn=number, field="the action", stored="accepted", now=now)
    if turn.observation is None:
        return Difference(turn=number, field="the action", stored="refused", now="accepted")
    return (
        _compare_observations(task, number, turn.observation, result.observation)
        or _first_difference(number, "reward", turn.reward, result.reward)
        or _first_difference(number, "done", result.done if ended is None else ended, result.done)
    )


def _compare_observations(task: Task, turn: int, stored: JsonObject, now: JsonObject) -> Difference | None:
    return _first_difference(turn, "observation", task.stable_part(stored), task.stable_part(now))


def _first_difference(turn: int, name: str, stored: JsonValue, now: JsonValue) -> Difference | None:
    for field, before, after in differing_fields(stored, now, name):
        return Difference(turn=turn, field=field, stored=before, now=after)
    return None
