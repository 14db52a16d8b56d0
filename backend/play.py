"""Playing episodes. Training, the warm start and evaluation all come through here."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from rollboard.backend.environments.base import (
    ActionRefused,
    Environment,
    EnvironmentFailure,
    EnvironmentSource,
    InvalidAction,
)
from rollboard.backend.episodes import Episode, Scenario, StopReason, Turn
from rollboard.backend.policies.base import Policy, PolicyFailure, Request
from rollboard.backend.tasks.base import Task

logger = logging.getLogger(__name__)

MAX_REWARD = 1e12


@dataclass(frozen=True)
class Arena:
    """A task together with the place where its environments run."""

    task: Task
    environments: EnvironmentSource

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        """One graded episode a scenario, in order, with as many at once as there are sessions."""
        episodes = [Episode(scenario=scenario) for scenario in scenarios]
        width = self.environments.capacity
        for start in range(0, len(episodes), width):
            self._play_together(policy, episodes[start : start + width])
        for episode in episodes:
            grade(self.task, episode)
        return episodes

    def _play_together(self, policy: Policy, episodes: list[Episode]) -> None:
        with ExitStack() as stack:
            games = [(each, stack.enter_context(closing(self.environments.open()))) for each in episodes]
            for episode, environment in games:
                _reset(environment, episode)
            while asking := [
                (episode, environment, request)
                for episode, environment in games
                if (request := self._next_request(episode))
            ]:
                replies = policy.reply([request for _, _, request in asking])
                for (episode, environment, request), reply in zip(asking, replies, strict=True):
                    if isinstance(reply, PolicyFailure):
                        _leave_unscored(episode, "policy_error", reply.cause)
                    else:
                        play_turn(self.task, environment, episode, Turn(prompt=request.messages, reply=reply))

    def _next_request(self, episode: Episode) -> Request | None:
        if episode.stop_reason is not None:
            return None
        try:
            return Request(self.task.prompt(episode), episode.observation)
        except KeyError as missing:
            cause = f"The observation has no field {missing}, which the task {self.task.name} needs."
            _leave_unscored(episode, "environment_error", cause)
            return None


def _leave_unscored(episode: Episode, reason: StopReason, cause: str) -> None:
    episode.stop_reason, episode.error = reason, cause


def _reset(environment: Environment, episode: Episode) -> None:
    try:
        episode.first_observation = environment.reset(episode.scenario).observation
    except EnvironmentFailure as failure:
        _leave_unscored(episode, "environment_error", str(failure))


def play_turn(task: Task, environment: Environment, episode: Episode, turn: Turn) -> None:
    """Apply the turn's reply to the environment and record what came of it."""
    episode.turns.append(turn)
    try:
        turn.action = task.parse(turn.reply.text)
        sent = time.perf_counter()
        result = environment.step(turn.action)
    except (InvalidAction, EnvironmentFailure) as error:
        was_illegal = isinstance(error, ActionRefused) and not task.is_legal(turn.action or {})
        if isinstance(error, InvalidAction) or was_illegal:
            turn.invalid_reason, episode.stop_reason = str(error) or "Invalid action.", "invalid_action"
        else:
            _leave_unscored(episode, "environment_error", str(error))
        return
    turn.latency_seconds = time.perf_counter() - sent
    turn.observation, turn.reward = result.observation, result.reward
    if result.done:
        episode.stop_reason = "done"
    elif len(episode.turns) >= task.max_turns:
        episode.stop_reason = "turn_limit"


def grade(task: Task, episode: Episode) -> None:
    """Give a finished episode all of its rewards, or none."""
    if episode.outcome == "unscored":
        return
    try:
        rewards = {name: float(function(episode)) for name, function in task.rewards.items()}
        if not all(abs(value) <= MAX_REWARD for value in rewards.values()):  # NaN fails this too.
            raise ValueError(f"a reward is not a number within ±{MAX_REWARD:g}: {rewards}")
        success = episode.stop_reason != "invalid_action" and bool(task.success(episode))
    except Exception as error:
        logger.exception("Grading failed on %s, seed %d", episode.scenario.name, episode.scenario.seed)
        _leave_unscored(episode, "grader_error", f"Grading failed: {type(error).__name__}: {error}")
        return
    episode.rewards, episode.success = rewards, success
