"""The rollout loop: prompt the policy, step the environment, record the turn.

Training, evaluation, the preflight and the inspector all come through here. `EnvRolloutRunner` plays whole
batches; the functions below it play one turn of one episode.
"""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, count
from pathlib import Path
from typing import Protocol

from rollboard.backend.core.episodes import FALLBACK, SCRIPT, Episode, Reply, Scenario, Turn
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import OutOfTokens, Policy, PolicyFailure, Request, stream_replies
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.stopwatch import Stopwatch
from rollboard.backend.envs.environment import Environment, EnvironmentFailure, InvalidAction
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.sessions.lease import NoFreeSession
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.rollouts.sessions.pool import Batch, Pool
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv

NOT_THE_STORED_STATE = "Replaying the stored actions led to another state than the stored one."

_Entry = tuple[Episode, int]  # An episode, and its index among the rollouts of its scenario.
_BUNDLED_SESSIONS = 32
# Far more than sessions, since an episode that waits for an equal action's result holds a thread.
_MAX_THREADS = 512
_REPORT_SECONDS = 5.0  # A user's environment has the time-out itself, and needs a moment to say it ran out.


class RolloutRunner(Protocol):
    """A task, together with the way that its episodes are played.

    This is all that training and evaluation know of an environment: give `play` a policy and scenarios, and
    get graded episodes back. `EnvRolloutRunner` runs the loop itself against an OpenEnv server;
    `AgentRolloutRunner` lets an agent program run it. A failure of the network, a server or a grader is not
    raised: it leaves its episode unscored. Call `watch.require_server()` to stop on a lasting outage.
    """

    @property
    def task(self) -> Task: ...

    @property
    def watch(self) -> OutageWatch: ...

    @property
    def grading(self) -> Stopwatch: ...

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        """Return one graded episode for each scenario, in order.

        Repeat a scenario to get a group: its rollouts share one case.
        """
        ...

    def take_metrics(self) -> dict[str, float]:
        """Return the metrics of the environment's server and the graders since the last call."""
        ...


@dataclass(frozen=True)
class _Rollout:
    """An episode in progress, with its own environment."""

    episode: Episode
    repeat: int
    env: RetryingEnv

    def reset(self, task: Task) -> bool:
        """Start the episode. Return False if no session is free for it yet."""
        try:
            start_episode(self.env, self.episode)
        except NoFreeSession:
            self.env.close()
            return False
        if self.episode.scenario.state_hash is not None and self.episode.error is None:
            _reach_stored_state(task, self.env, self.episode)
        self.close_if_done()
        return True

    def step(self, runner: "EnvRolloutRunner", request: Request, reply: Reply | PolicyFailure) -> None:
        episode = self.episode
        play_reply(runner.task, self.env, episode, request, reply)
        if episode.stop_reason == "invalid_action" and runner.fallback is not None:
            self._fall_back(runner.task, runner.fallback, request)
        if episode.scenario.state_hash is not None:
            episode.stop_reason = episode.stop_reason or "one_move"
        self.close_if_done()

    def close_if_done(self) -> None:
        if self.episode.stop_reason is not None:
            self.env.close()

    def _fall_back(self, task: Task, fallback: Policy, request: Request) -> None:
        """Let the fallback policy play the turn again. The invalid turn and its penalty stay on record."""
        (reply,) = fallback.reply([request])
        if isinstance(reply, PolicyFailure):
            self.episode.mark_unscored("policy_error", f"The fallback failed. {reply.cause}")
            return
        self.episode.stop_reason = None
        play_reply(task, self.env, self.episode, request, reply, FALLBACK)


@dataclass(frozen=True)
class EnvRolloutRunner:
    """The `RolloutRunner` that drives the loop itself, against an OpenEnv server.

    Episodes advance in lockstep: each turn, the policy gets one batch with a request from every unfinished
    episode, and the environments step on worker threads. As many episodes play at once as the pool has
    sessions, or all of them if the server replays and the policy gains from batches.

    `max_trajectory_tokens` caps an episode's prompt and reply tokens, summed over its turns. With a
    `fallback`, that policy plays in place of an invalid action and the episode goes on.
    """

    task: Task
    pool: Pool
    max_trajectory_tokens: int | None = None
    fallback: Policy | None = None
    grading: Stopwatch = field(default_factory=Stopwatch)

    @property
    def watch(self) -> OutageWatch:
        return self.pool.watch

    def take_metrics(self) -> dict[str, float]:
        return self.pool.endpoint.traffic.take_metrics() | self.task.take_metrics()

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        episodes = [Episode(scenario=scenario) for scenario in scenarios]
        waiting = list(zip(episodes, rollout_indices(scenarios), strict=True))
        batch, sessions = Batch(self.pool), self.pool.slots.capacity
        # Replays cost requests, and buy a model one large batch whatever the server's cap.
        width = len(waiting) if self.pool.replays and policy.gains_from_batches else sessions
        with ThreadPoolExecutor(max(sessions, _MAX_THREADS), "episode") as workers:
            while waiting:
                waiting = self._play_batch(policy, waiting[:width], batch, workers) + waiting[width:]
        with self.grading.running():
            grade_all(self.task, episodes, self.watch.step)
        for episode in episodes:
            if self.fallback is not None and episode.error is None:
                episode.columns["fallbacks"] = float(sum(turn.player == FALLBACK for turn in episode.turns))
        return episodes

    def _play_batch(
        self, policy: Policy, entries: list[_Entry], batch: Batch, workers: Executor
    ) -> list[_Entry]:
        """Play these episodes to their ends, and return those that found no free session."""
        with ExitStack() as stack:
            # Holding one session while waiting for another could deadlock, unless it can be given up.
            rollouts: list[_Rollout] = []
            for entry in entries:
                env = RetryingEnv(self.task, batch, may_wait=self.pool.replays or not rollouts)
                rollouts.append(_Rollout(*entry, stack.enter_context(closing(env))))
            started = [rollouts[0].reset(self.task)]
            started += workers.map(
                batch.run_limited, [partial(each.reset, self.task) for each in rollouts[1:]]
            )
            rollouts = list(compress(rollouts, started))
            while pending := [(each, request) for each in rollouts if (request := self._next_request(each))]:
                if self.pool.slots.has_waiter():
                    batch.make_room()
                self._play_turn(policy, pending, batch, workers)
        return [entry for entry, has_started in zip(entries, started, strict=True) if not has_started]

    def _play_turn(
        self, policy: Policy, pending: list[tuple[_Rollout, Request]], batch: Batch, workers: Executor
    ) -> None:
        """Ask the policy for one turn of every episode, and step each as soon as its reply is known.

        A step that first needs a session waits for the last reply.
        """
        steps: list[Future[None]] = []
        sessionless: list[Callable[[], None]] = []

        def deliver(index: int, reply: Reply | PolicyFailure) -> None:
            rollout, request = pending[index]
            step = partial(batch.run_limited, partial(rollout.step, self, request, reply))
            if rollout.env.is_connected:
                steps.append(workers.submit(step))
            else:  # It might take the session of one that has yet to step.
                sessionless.append(step)
            if len(steps) + len(sessionless) == len(pending):
                steps.extend(map(workers.submit, sessionless))

        try:
            stream_replies(policy, [request for _, request in pending], deliver)
        finally:
            wait(steps)  # Their environments must not be closed under them.
        for step in steps:
            step.result()

    def _next_request(self, rollout: _Rollout) -> Request | None:
        if rollout.episode.stop_reason is not None:
            return None
        request = next_request(self.task, rollout.episode, rollout.repeat, self.max_trajectory_tokens)
        rollout.close_if_done()
        return request


def rollout_indices(scenarios: Sequence[Scenario]) -> list[int]:
    """Return each scenario's index among its repeats: [a, a, b, a] gives [0, 1, 0, 2]."""
    counters: defaultdict[str, Iterator[int]] = defaultdict(count)
    return [next(counters[scenario.key]) for scenario in scenarios]


def tokens_left(episode: Episode, limit: int | None) -> int | None:
    """Return what remains of `limit` after the episode's prompts and replies, or None for no limit."""
    used = sum(sum(turn.reply.token_counts) for turn in episode.turns)
    return None if limit is None else limit - used


def state_hash(task: Task, episode: Episode) -> str:
    """Hash every observation of the episode so far, since a prompt may be made from any of them."""
    observations = [episode.first_observation, *(turn.observation for turn in episode.turns)]
    text = "".join(task.fingerprint(each or {}) for each in observations)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _reach_stored_state(task: Task, environment: Environment, episode: Episode) -> None:
    for text in episode.scenario.prefix:
        if episode.stop_reason is None:
            play_turn(task, environment, episode, Turn(prompt=[], reply=Reply(text=text), player=SCRIPT))
    is_reached = episode.stop_reason is None and state_hash(task, episode) == episode.scenario.state_hash
    if episode.error is None and not is_reached:
        episode.mark_unscored("environment_error", NOT_THE_STORED_STATE)


def start_episode(environment: Environment, episode: Episode) -> None:
    """Reset the environment and record the first observation. A failure leaves the episode unscored."""
    try:
        episode.first_observation = environment.reset(episode.scenario).observation
    except EnvironmentFailure as failure:
        episode.mark_unscored("environment_error", str(failure))


def next_request(
    task: Task, episode: Episode, repeat: int = 0, max_trajectory_tokens: int | None = None
) -> Request | None:
    """Build the policy's request for the next turn.

    Returns None, with the episode left unscored, if no prompt can be made. `repeat` is the rollout's index in
    its group, which gives each rollout its own seed.
    """
    try:
        messages = task.prompt(episode)
        constraint = None if task.constraint is None else task.constraint(episode.observation)
    except KeyError as missing:
        cause = f"The observation has no field {missing}, which the task {task.name} needs."
        episode.mark_unscored("environment_error", cause)
    except Ungradable as error:
        episode.mark_unscored("grader_error", str(error))
    else:
        seed = derive_seed(repeat, episode.scenario.key, len(episode.turns))
        budget = tokens_left(episode, max_trajectory_tokens)
        return Request(
            messages,
            episode.observation,
            seed,
            len(episode.turns),
            token_budget=budget,
            constraint=constraint,
            repeat=repeat,
        )
    return None


def play_reply(
    task: Task,
    environment: Environment,
    episode: Episode,
    request: Request,
    reply: Reply | PolicyFailure,
    player: str | None = None,
) -> None:
    """Play the policy's reply as a turn, or end the episode if the policy failed.

    A failure leaves the episode unscored, unless it only ran out of tokens after a turn of its own.
    """
    if isinstance(reply, OutOfTokens) and episode.own_turns:
        episode.stop_reason = "token_limit"
    elif isinstance(reply, PolicyFailure):
        episode.mark_unscored("policy_error", reply.cause)
    else:
        play_turn(task, environment, episode, Turn(prompt=request.messages, reply=reply, player=player))


def play_turn(task: Task, environment: Environment, episode: Episode, turn: Turn) -> None:
    """Append `turn` to the episode, step the environment with its action, and record the result.

    Every action of an episode is played here, in training, evaluation and the inspector alike. The action is
    parsed from the reply unless the turn already has one. This is also where the outcomes part:
    `InvalidAction` is the policy's fault and ends the episode as invalid, while `EnvironmentFailure` leaves
    it unscored. Neither is raised. Otherwise the turn gets its observation and step reward, and `stop_reason`
    is set on `done` or at the turn limit. Grading comes later.
    """
    episode.turns.append(turn)
    try:
        if turn.action is None:
            turn.action = task.read_action(turn.reply.text)
        result = environment.step(turn.action)
    except InvalidAction as error:
        turn.invalid_reason, episode.stop_reason = str(error) or "Invalid action.", "invalid_action"
        return
    except EnvironmentFailure as failure:
        episode.mark_unscored("environment_error", str(failure))
        return
    turn.observation, turn.reward, turn.latency_seconds = result.observation, result.reward, result.seconds
    if result.done:
        episode.stop_reason = "done"
    elif len(episode.accepted_turns) >= task.max_turns:
        episode.stop_reason = "turn_limit"


@contextmanager
def bundled_runner(task: Task, timeout_seconds: float = 60.0) -> Iterator[EnvRolloutRunner]:
    """Serve the task's own environment in this process, and yield a runner on it.

    Raises `BadInput` if the task has none.
    """
    if task.simulator is None:
        raise BadInput(f"The task {task.name} has no environment of its own.")
    with serve_simulator(task.simulator) as url, tempfile.TemporaryDirectory() as folder:
        endpoint = Endpoint(url, None, timeout_seconds + _REPORT_SECONDS)
        slots = Slots(Path(folder), _BUNDLED_SESSIONS)
        yield EnvRolloutRunner(task, Pool(endpoint, slots, replays=task.simulator_replays))
