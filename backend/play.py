"""Playing episodes. Training, evaluation, the preflight and the inspector all come through here."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from rollboard.backend.endpoints.game import Game
from rollboard.backend.endpoints.pool import Batch, Pool
from rollboard.backend.endpoints.seat import NoRoom
from rollboard.backend.environments.base import Environment, EnvironmentFailure, InvalidAction
from rollboard.backend.episodes import Episode, Reply, Scenario, StopReason, Turn
from rollboard.backend.policies.base import Policy, PolicyFailure, Request
from rollboard.backend.seeds import derive_seed
from rollboard.backend.tasks.base import Task, Ungradable

logger = logging.getLogger(__name__)

MAX_REWARD = 1e12

_Entry = tuple[Episode, int]  # With its number among the tries at its scenario.


@dataclass(frozen=True)
class _Player:
    episode: Episode
    repeat: int
    game: Game

    def reset(self) -> bool:
        """False if there is no room for it yet."""
        try:
            start(self.game, self.episode)
        except NoRoom:
            self.game.close()
            return False
        self.leave_if_over()
        return True

    def move(self, task: Task, request: Request, reply: Reply | PolicyFailure) -> None:
        if isinstance(reply, PolicyFailure):
            _leave_unscored(self.episode, "policy_error", reply.cause)
        else:
            play_turn(task, self.game, self.episode, Turn(prompt=request.messages, reply=reply))
        self.leave_if_over()

    def leave_if_over(self) -> None:
        if self.episode.stop_reason is not None:
            self.game.close()


@dataclass(frozen=True)
class Arena:
    """A task together with the server that its episodes are played on."""

    task: Task
    pool: Pool

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        """One graded episode a scenario, in order. Repeats of a scenario share one case."""
        episodes = [Episode(scenario=scenario) for scenario in scenarios]
        tries: Counter[str] = Counter()
        waiting: list[_Entry] = []
        for episode in episodes:
            waiting.append((episode, tries[key := episode.scenario.key]))
            tries[key] += 1
        batch, sessions = Batch(self.pool), self.pool.slots.capacity
        # Replays cost requests, and buy a model one large batch whatever the server's cap.
        width = len(waiting) if self.pool.replays and policy.gains_from_batches else sessions
        with ThreadPoolExecutor(sessions, "episode") as workers:
            while waiting:
                waiting = self._play_together(policy, waiting[:width], batch, workers) + waiting[width:]
        for episode in episodes:
            grade(self.task, episode)
        return episodes

    def _play_together(
        self, policy: Policy, entries: list[_Entry], batch: Batch, workers: Executor
    ) -> list[_Entry]:
        """Returns those that found no room."""
        with ExitStack() as stack:
            # Holding one session while waiting for another could deadlock, unless it can be given up.
            games = [Game(self.task, batch, self.pool.replays or not index) for index in range(len(entries))]
            players = [
                _Player(*entry, stack.enter_context(closing(game)))
                for entry, game in zip(entries, games, strict=True)
            ]
            seated = [players[0].reset(), *workers.map(_Player.reset, players[1:])]
            players = [player for player, has_seat in zip(players, seated, strict=True) if has_seat]
            while asking := [(each, request) for each in players if (request := self._request(each))]:
                if self.pool.slots.is_wanted():
                    batch.make_room()
                replies = policy.reply([request for _, request in asking])
                # Those that still have a session go first, before another takes it.
                order = sorted(
                    zip(asking, replies, strict=True), key=lambda pair: not pair[0][0].game.is_connected
                )
                moves = [
                    workers.submit(each.move, self.task, request, reply) for (each, request), reply in order
                ]
                for move in moves:
                    move.result()
        return [entry for entry, has_seat in zip(entries, seated, strict=True) if not has_seat]

    def _request(self, player: _Player) -> Request | None:
        if player.episode.stop_reason is not None:
            return None
        request = next_request(self.task, player.episode, player.repeat)
        player.leave_if_over()
        return request


def _leave_unscored(episode: Episode, reason: StopReason, cause: str) -> None:
    episode.stop_reason, episode.error = reason, cause


def start(environment: Environment, episode: Episode) -> None:
    try:
        episode.first_observation = environment.reset(episode.scenario).observation
    except EnvironmentFailure as failure:
        _leave_unscored(episode, "environment_error", str(failure))


def next_request(task: Task, episode: Episode, repeat: int = 0) -> Request | None:
    """None, with the episode left unscored, if no prompt can be made."""
    try:
        messages = task.prompt(episode)
    except KeyError as missing:
        cause = f"The observation has no field {missing}, which the task {task.name} needs."
        _leave_unscored(episode, "environment_error", cause)
    except Ungradable as error:
        _leave_unscored(episode, "grader_error", str(error))
    else:
        seed = derive_seed(repeat, episode.scenario.key, len(episode.turns))
        return Request(messages, episode.observation, seed, len(episode.turns))
    return None


def play_turn(task: Task, environment: Environment, episode: Episode, turn: Turn) -> None:
    """Apply the turn's action, or else its reply, to the environment and record what came of it."""
    episode.turns.append(turn)
    try:
        if turn.action is None:
            turn.action = task.parse(turn.reply.text)
        result = environment.step(turn.action)
    except InvalidAction as error:
        turn.invalid_reason, episode.stop_reason = str(error) or "Invalid action.", "invalid_action"
        return
    except EnvironmentFailure as failure:
        _leave_unscored(episode, "environment_error", str(failure))
        return
    turn.observation, turn.reward, turn.latency_seconds = result.observation, result.reward, result.seconds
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
            raise Ungradable(f"A reward is not a number within ±{MAX_REWARD:g}: {rewards}.")
        success = task.success and episode.stop_reason != "invalid_action" and bool(task.success(episode))
    except Ungradable as error:
        _leave_unscored(episode, "grader_error", str(error))
    except Exception as error:
        logger.exception("Grading failed on %s, seed %d", episode.scenario.name, episode.scenario.seed)
        _leave_unscored(episode, "grader_error", f"Grading failed: {type(error).__name__}: {error}")
    else:
        episode.rewards, episode.success = rewards, success
