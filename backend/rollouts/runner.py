"""Playing episodes. Training, evaluation, the preflight and the inspector all come through here."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Protocol

from rollboard.backend.core.episodes import FALLBACK, SCRIPT, Episode, Reply, Scenario, Turn
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import OutOfTokens, Policy, PolicyFailure, Request, deliver_replies
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.environment import Environment, EnvironmentFailure, InvalidAction
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.server import serving
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.sessions.lease import NoRoom
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.rollouts.sessions.pool import Batch, Pool
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv

NOT_THE_STORED_STATE = "Replaying the stored actions led to another state than the stored one."

_Entry = tuple[Episode, int]  # With its number among the tries at its scenario.

_SESSIONS = 32


class RolloutRunner(Protocol):
    """A task together with the way that its episodes are played."""

    @property
    def task(self) -> Task: ...

    @property
    def watch(self) -> OutageWatch: ...

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        """One graded episode a scenario, in order. Repeats of a scenario share one case."""
        ...

    def take_metrics(self) -> dict[str, float]:
        """Of the server, since they were last taken."""
        ...


@dataclass(frozen=True)
class _Player:
    episode: Episode
    repeat: int
    game: RetryingEnv

    def reset(self, task: Task) -> bool:
        """False if there is no room for it yet."""
        try:
            start(self.game, self.episode)
        except NoRoom:
            self.game.close()
            return False
        if self.episode.scenario.state_hash is not None and self.episode.error is None:
            _reach_stored_state(task, self.game, self.episode)
        self.leave_if_over()
        return True

    def move(
        self, rollout_runner: "EnvRolloutRunner", request: Request, reply: Reply | PolicyFailure
    ) -> None:
        episode = self.episode
        play_reply(rollout_runner.task, self.game, episode, request, reply)
        if episode.stop_reason == "invalid_action" and rollout_runner.fallback is not None:
            self._fall_back(rollout_runner.task, rollout_runner.fallback, request)
        if episode.scenario.state_hash is not None:
            episode.stop_reason = episode.stop_reason or "one_move"
        self.leave_if_over()

    def leave_if_over(self) -> None:
        if self.episode.stop_reason is not None:
            self.game.close()

    def _fall_back(self, task: Task, fallback: Policy, request: Request) -> None:
        """The invalid turn stays on record, and so does its penalty."""
        (reply,) = fallback.reply([request])
        if isinstance(reply, PolicyFailure):
            self.episode.leave_unscored("policy_error", f"The fallback failed. {reply.cause}")
            return
        self.episode.stop_reason = None
        play_reply(task, self.game, self.episode, request, reply, FALLBACK)


@dataclass(frozen=True)
class EnvRolloutRunner:
    """Rollboard runs the loop, against an OpenEnv server."""

    task: Task
    pool: Pool
    max_trajectory_tokens: int | None = None
    fallback: Policy | None = None

    @property
    def watch(self) -> OutageWatch:
        return self.pool.watch

    def take_metrics(self) -> dict[str, float]:
        return self.pool.endpoint.traffic.take_metrics()

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        episodes = [Episode(scenario=scenario) for scenario in scenarios]
        waiting = list(zip(episodes, repeat_numbers(scenarios), strict=True))
        batch, sessions = Batch(self.pool), self.pool.slots.capacity
        # Replays cost requests, and buy a model one large batch whatever the server's cap.
        width = len(waiting) if self.pool.replays and policy.gains_from_batches else sessions
        with ThreadPoolExecutor(sessions, "episode") as workers:
            while waiting:
                waiting = self._play_together(policy, waiting[:width], batch, workers) + waiting[width:]
        grade_all(self.task, episodes, self.watch.step)
        for episode in episodes:
            if self.fallback is not None and episode.error is None:
                episode.columns["fallbacks"] = float(sum(turn.player == FALLBACK for turn in episode.turns))
        return episodes

    def _play_together(
        self, policy: Policy, entries: list[_Entry], batch: Batch, workers: Executor
    ) -> list[_Entry]:
        """Returns those that found no room."""
        with ExitStack() as stack:
            # Holding one session while waiting for another could deadlock, unless it can be given up.
            games = [
                RetryingEnv(self.task, batch, self.pool.replays or not index) for index in range(len(entries))
            ]
            players = [
                _Player(*entry, stack.enter_context(closing(game)))
                for entry, game in zip(entries, games, strict=True)
            ]
            seated = [
                players[0].reset(self.task),
                *workers.map(lambda each: each.reset(self.task), players[1:]),
            ]
            players = [player for player, has_seat in zip(players, seated, strict=True) if has_seat]
            while asking := [(each, request) for each in players if (request := self._request(each))]:
                if self.pool.slots.is_wanted():
                    batch.make_room()
                self._play_turn(policy, asking, workers)
        return [entry for entry, has_seat in zip(entries, seated, strict=True) if not has_seat]

    def _play_turn(self, policy: Policy, asking: list[tuple[_Player, Request]], workers: Executor) -> None:
        """A move is made as soon as its reply is known. One that needs a session waits for the last reply."""
        moves: list[Future[None]] = []
        sessionless: list[Callable[[], None]] = []

        def deliver(place: int, reply: Reply | PolicyFailure) -> None:
            player, request = asking[place]
            move = partial(player.move, self, request, reply)
            if player.game.is_connected:
                moves.append(workers.submit(move))
            else:  # It might take the session of one that has yet to move.
                sessionless.append(move)
            if len(moves) + len(sessionless) == len(asking):
                moves.extend(map(workers.submit, sessionless))

        try:
            deliver_replies(policy, [request for _, request in asking], deliver)
        finally:
            wait(moves)  # Their games must not be closed under them.
        for move in moves:
            move.result()

    def _request(self, player: _Player) -> Request | None:
        if player.episode.stop_reason is not None:
            return None
        request = next_request(self.task, player.episode, player.repeat, self.max_trajectory_tokens)
        player.leave_if_over()
        return request


def repeat_numbers(scenarios: Sequence[Scenario]) -> list[int]:
    """Each one's number among the tries at its scenario."""
    tries: defaultdict[str, Iterator[int]] = defaultdict(count)
    return [next(tries[scenario.key]) for scenario in scenarios]


def tokens_left(episode: Episode, limit: int | None) -> int | None:
    used = sum(len(turn.reply.prompt_ids) + len(turn.reply.token_ids) for turn in episode.turns)
    return None if limit is None else limit - used


def state_hash(task: Task, episode: Episode) -> str:
    """Of all that the server has said, since a prompt may be made from any of it."""
    said = [episode.first_observation, *(turn.observation for turn in episode.turns)]
    return hashlib.sha256("".join(task.fingerprint(each or {}) for each in said).encode()).hexdigest()[:16]


def _reach_stored_state(task: Task, environment: Environment, episode: Episode) -> None:
    for text in episode.scenario.prefix:
        if episode.stop_reason is None:
            play_turn(task, environment, episode, Turn(prompt=[], reply=Reply(text=text), player=SCRIPT))
    is_there = episode.stop_reason is None and state_hash(task, episode) == episode.scenario.state_hash
    if episode.error is None and not is_there:
        episode.leave_unscored("environment_error", NOT_THE_STORED_STATE)


def start(environment: Environment, episode: Episode) -> None:
    try:
        episode.first_observation = environment.reset(episode.scenario).observation
    except EnvironmentFailure as failure:
        episode.leave_unscored("environment_error", str(failure))


def next_request(
    task: Task, episode: Episode, repeat: int = 0, max_trajectory_tokens: int | None = None
) -> Request | None:
    """None, with the episode left unscored, if no prompt can be made."""
    try:
        messages = task.prompt(episode)
    except KeyError as missing:
        cause = f"The observation has no field {missing}, which the task {task.name} needs."
        episode.leave_unscored("environment_error", cause)
    except Ungradable as error:
        episode.leave_unscored("grader_error", str(error))
    else:
        seed = derive_seed(repeat, episode.scenario.key, len(episode.turns))
        budget = tokens_left(episode, max_trajectory_tokens)
        return Request(messages, episode.observation, seed, len(episode.turns), token_budget=budget)
    return None


def play_reply(
    task: Task,
    environment: Environment,
    episode: Episode,
    request: Request,
    reply: Reply | PolicyFailure,
    player: str | None = None,
) -> None:
    """A failure ends the episode: unscored, unless it only ran out of tokens on the way."""
    if isinstance(reply, OutOfTokens) and episode.own_turns:
        episode.stop_reason = "token_limit"
    elif isinstance(reply, PolicyFailure):
        episode.leave_unscored("policy_error", reply.cause)
    else:
        play_turn(task, environment, episode, Turn(prompt=request.messages, reply=reply, player=player))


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
        episode.leave_unscored("environment_error", str(failure))
        return
    turn.observation, turn.reward, turn.latency_seconds = result.observation, result.reward, result.seconds
    if result.done:
        episode.stop_reason = "done"
    elif len(episode.answered) >= task.max_turns:
        episode.stop_reason = "turn_limit"


@contextmanager
def bundled_runner(task: Task, timeout_seconds: float = 60.0) -> Iterator[EnvRolloutRunner]:
    if task.simulator is None:
        raise BadInput(f"The task {task.name} has no environment of its own.")
    with serving(task.simulator) as url, tempfile.TemporaryDirectory() as folder:
        endpoint, slots = Endpoint(url, None, timeout_seconds), Slots(Path(folder), _SESSIONS)
        yield EnvRolloutRunner(task, Pool(endpoint, slots, replays=task.simulator_replays))
