"""Playing episodes whose loop an agent program owns. Their calls reach the policy in batches."""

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
from rollboard.backend.core.policy import Policy, PolicyFailure, Request, deliver_replies
from rollboard.backend.envs.task import Agent, AgentResult, Task
from rollboard.backend.rollouts.agents.addresses import (
    loopback_without_proxy,
    new_secret,
    secrets_hidden_from_logs,
)
from rollboard.backend.rollouts.agents.chat_server import ChatServer, serving_chat
from rollboard.backend.rollouts.agents.conversation import Conversation
from rollboard.backend.rollouts.agents.outcome import AgentFailure, conclude, run_agent
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.runner import repeat_numbers
from rollboard.backend.rollouts.sessions.outages import OutageWatch

GRACE_SECONDS = 2.0  # How long a batch waits for the slower agents once no other has joined it.


@contextmanager
def open_agent_runner(task: Task, settings: RolloutSettings) -> Iterator["AgentRolloutRunner"]:
    if task.agent is None:
        raise BadInput(f"The task {task.name} has no agent program. Choose another rollouts.mode.")
    with loopback_without_proxy(), secrets_hidden_from_logs(), serving_chat() as server:
        yield AgentRolloutRunner(task, task.agent, settings, server)


@dataclass(frozen=True)
class AgentRolloutRunner:
    task: Task
    agent: Agent
    settings: RolloutSettings
    server: ChatServer
    watch: OutageWatch = field(default_factory=OutageWatch)

    def take_metrics(self) -> dict[str, float]:
        return {}

    def play(self, policy: Policy, scenarios: Sequence[Scenario]) -> list[Episode]:
        episodes = [Episode(scenario=each, first_observation=each.reset_arguments) for each in scenarios]
        _Round(self, zip(episodes, repeat_numbers(scenarios), strict=True)).play(policy)
        grade_all(self.task, episodes, self.watch.step)
        for episode in episodes:
            if episode.error is None and not episode.rewards:  # Their sum would pass for a score of 0.
                episode.leave_unscored("grader_error", "Neither the agent nor the task gave a reward.")
        return episodes


@dataclass(eq=False)
class _Player:
    secret: str
    conversation: Conversation
    result: AgentResult | AgentFailure | None = None
    is_late: bool = False  # It missed a batch, and the next ones do not wait for it.


class _Round:
    """One `play`. Its condition guards all that the agents', the server's and the calling thread share."""

    def __init__(self, rollout_runner: AgentRolloutRunner, entries: Iterator[tuple[Episode, int]]) -> None:
        self._arena, self._queued = rollout_runner, deque(entries)
        self._running: list[_Player] = []  # In the order of their episodes.
        self._changed = threading.Condition()

    def play(self, policy: Policy) -> None:
        try:
            while batch := self._next_batch():
                deliver_replies(policy, [request for _, request in batch], partial(self._answer, batch))
        finally:
            with self._changed:
                for player in list(self._running):
                    self._remove(player)

    def _answer(
        self, batch: list[tuple[Conversation, Request]], place: int, reply: Reply | PolicyFailure
    ) -> None:
        with self._changed:
            batch[place][0].answer(reply)

    def _next_batch(self) -> list[tuple[Conversation, Request]]:
        """Empty once every episode has ended."""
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
            for player in self._running:
                player.is_late = not player.conversation.is_ready
            return [(each.conversation, each.conversation.next_request()) for each in ready]

    def _advance(self) -> None:
        """All that needs no policy: ending episodes, starting others, and refusing calls."""
        settings = self._arena.settings
        for player in list(self._running):
            conversation = player.conversation
            conversation.answer_without_policy()
            if player.result is None and conversation.is_idle and time.monotonic() >= self._deadline(player):
                player.result = AgentFailure(
                    f"The agent neither called the policy nor returned for "
                    f"{settings.agent_timeout_seconds:g} s (rollouts.agent_timeout_seconds)."
                )
            if player.result is not None and not conversation.is_serving:
                self._remove(player)
                conclude(conversation, player.result)
        while self._queued and len(self._running) < settings.agent_concurrency:
            self._start(*self._queued.popleft())

    def _deadline(self, player: _Player) -> float:
        return player.conversation.idle_since + self._arena.settings.agent_timeout_seconds

    def _start(self, episode: Episode, repeat: int) -> None:
        limits = self._arena.task.max_turns, self._arena.settings.max_trajectory_tokens
        player = _Player(new_secret(), Conversation(episode, repeat, *limits, self._changed))
        self._arena.server.conversations[player.secret] = player.conversation
        self._running.append(player)
        threading.Thread(target=self._run, args=(player,), name="agent", daemon=True).start()

    def _run(self, player: _Player) -> None:
        base_url = self._arena.server.base_url(player.secret)
        result = run_agent(self._arena.agent, base_url, player.conversation.episode.scenario)
        with self._changed:
            player.result = player.result or result
            player.conversation.close()
            self._changed.notify()

    def _remove(self, player: _Player) -> None:
        player.conversation.close()
        self._running.remove(player)
        del self._arena.server.conversations[player.secret]
