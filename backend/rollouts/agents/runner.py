"""Playing episodes whose loop an agent program owns. The agents' calls reach the policy in batches."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.core.episodes import Episode, Reply, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import Policy, PolicyFailure, Request, stream_replies
from rollboard.backend.core.stopwatch import Stopwatch
from rollboard.backend.envs.task import Agent, AgentResult, Task
from rollboard.backend.rollouts.agents.addresses import (
    bypass_proxy_for_loopback,
    hide_secrets_in_logs,
    new_secret,
)
from rollboard.backend.rollouts.agents.chat_server import ChatServer, serve_chat
from rollboard.backend.rollouts.agents.conversation import Conversation
from rollboard.backend.rollouts.agents.outcome import AgentFailure, finish_episode, run_agent
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.runner import rollout_indices
from rollboard.backend.rollouts.sessions.outages import OutageWatch

GRACE_SECONDS = 2.0  # How long a batch waits for the slower agents once no other has joined it.


@contextmanager
def open_agent_runner(task: Task, settings: RolloutSettings) -> Iterator["AgentRolloutRunner"]:
    """Start the chat server, and yield a runner for the task's agent. Raises `BadInput` if it has none."""
    if task.agent is None:
        raise BadInput(f"The task {task.name} has no agent program. Choose another rollouts.mode.")
    with bypass_proxy_for_loopback(), hide_secrets_in_logs(), serve_chat() as server:
        yield AgentRolloutRunner(task, task.agent, settings, server)


@dataclass(frozen=True)
class AgentRolloutRunner:
    """The `RolloutRunner` for tasks that bring their own agent program.

    Each episode runs the agent on its own thread, with a secret OpenAI-compatible URL. Each reply that the
    agent reads there becomes a turn. The policy runs on the thread that called `play`.
    """

    task: Task
    agent: Agent
    settings: RolloutSettings
    server: ChatServer
    watch: OutageWatch = field(default_factory=OutageWatch)
    grading: Stopwatch = field(default_factory=Stopwatch)

    def take_metrics(self) -> dict[str, float]:
        return self.task.take_metrics()

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        episodes = [Episode(scenario=each, first_observation=each.reset_arguments) for each in scenarios]
        _Scheduler(self, zip(episodes, rollout_indices(scenarios), strict=True)).play(policy)
        with self.grading.running():
            grade_all(self.task, episodes, self.watch.step)
        for episode in episodes:
            if episode.error is None and not episode.rewards:  # Their sum would pass for a score of 0.
                episode.mark_unscored("grader_error", "Neither the agent nor the task gave a reward.")
        return episodes


@dataclass(eq=False)
class _Rollout:
    secret: str
    conversation: Conversation
    result: AgentResult | AgentFailure | None = None
    is_late: bool = False  # It missed a batch, and the next ones do not wait for it.


class _Scheduler:
    """Runs the agents of one `play` call, and gathers their calls into batches.

    Its condition guards all that the agents' threads, the server's and the calling thread share.
    """

    def __init__(self, runner: AgentRolloutRunner, entries: Iterator[tuple[Episode, int]]) -> None:
        self._runner, self._queued = runner, deque(entries)
        self._running: list[_Rollout] = []  # In the order of their episodes.
        self._changed = threading.Condition()

    def play(self, policy: Policy) -> None:
        try:
            while batch := self._next_batch():
                stream_replies(policy, [request for _, request in batch], partial(self._answer, batch))
        finally:
            with self._changed:
                for rollout in list(self._running):
                    self._remove(rollout)

    def _answer(
        self, batch: list[tuple[Conversation, Request]], index: int, reply: Reply | PolicyFailure
    ) -> None:
        with self._changed:
            batch[index][0].answer(reply)

    def _next_batch(self) -> list[tuple[Conversation, Request]]:
        """Wait for the next batch of calls. It is empty once every episode has ended."""
        with self._changed:
            progress, grace_ends = None, 0.0
            while True:
                self._advance()
                now = time.monotonic()
                ready = [each for each in self._running if each.conversation.is_ready]
                if progress != (progress := (len(ready), len(self._running), len(self._queued))):
                    grace_ends = now + GRACE_SECONDS
                is_full = all(each.conversation.is_ready or each.is_late for each in self._running)
                if not self._running or (ready and (is_full or now >= grace_ends)):
                    break
                deadlines = [self._deadline(each) for each in self._running if each.conversation.is_idle]
                deadlines += [grace_ends] if ready else []
                self._changed.wait(min(deadlines) - now if deadlines else None)
            for rollout in self._running:
                rollout.is_late = not rollout.conversation.is_ready
            return [(each.conversation, each.conversation.next_request()) for each in ready]

    def _advance(self) -> None:
        """Do all that needs no policy: end episodes, start others, and refuse calls."""
        settings = self._runner.settings
        for rollout in list(self._running):
            conversation = rollout.conversation
            conversation.answer_without_policy()
            is_silent = conversation.is_idle and time.monotonic() >= self._deadline(rollout)
            if rollout.result is None and is_silent:
                rollout.result = AgentFailure(
                    f"The agent neither called the policy nor returned for "
                    f"{settings.agent_timeout_seconds:g} s (rollouts.agent_timeout_seconds)."
                )
            if rollout.result is not None and not conversation.is_serving:
                self._remove(rollout)
                finish_episode(conversation, rollout.result)
        while self._queued and len(self._running) < settings.agent_concurrency:
            self._start(*self._queued.popleft())

    def _deadline(self, rollout: _Rollout) -> float:
        return rollout.conversation.idle_since + self._runner.settings.agent_timeout_seconds

    def _start(self, episode: Episode, repeat: int) -> None:
        limits = self._runner.task.max_turns, self._runner.settings.max_trajectory_tokens
        rollout = _Rollout(new_secret(), Conversation(episode, repeat, *limits, self._changed))
        self._runner.server.conversations[rollout.secret] = rollout.conversation
        self._running.append(rollout)
        threading.Thread(target=self._run, args=(rollout,), name="agent", daemon=True).start()

    def _run(self, rollout: _Rollout) -> None:
        base_url = self._runner.server.base_url(rollout.secret)
        result = run_agent(self._runner.agent, base_url, rollout.conversation.episode.scenario)
        with self._changed:
            rollout.result = rollout.result or result
            rollout.conversation.close()
            self._changed.notify()

    def _remove(self, rollout: _Rollout) -> None:
        rollout.conversation.close()
        self._running.remove(rollout)
        del self._runner.server.conversations[rollout.secret]
