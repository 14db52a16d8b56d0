"""The state and helpers that every preflight check shares."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from rollboard.backend.core.episodes import Episode, JsonObject, Scenario
from rollboard.backend.core.policy import FunctionPolicy, Policy, Request
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.rollouts.policies.scripted import get_random_reply
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.endpoints import Finding, Preflight, Severity


@dataclass(frozen=True)
class PreflightContext:
    """The task and server under test, and the report that the checks fill in."""

    task: Task
    pool: Pool
    report: Preflight
    is_url_task: bool

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self.task.first_scenarios

    def add_finding(self, code: str, severity: Severity, message: str) -> None:
        self.report.findings.append(Finding(code=code, severity=severity, message=message))

    def play(self, policy: Policy, scenarios: Sequence[Scenario], turns: int | None = None) -> list[Episode]:
        """Play episodes ungraded, because only the checks can tell a missing reward from a normal null."""
        task = replace(
            self.task, max_turns=turns or self.task.max_turns, rewards={}, success=None, columns=lambda _: {}
        )
        return EnvRolloutRunner(task, self.pool).play(policy, scenarios)

    def repeat(self, episode: Episode, scenario: Scenario | None = None) -> Episode:
        """Play the episode's replies again on a new connection, on another scenario if one is given."""

        def same_reply(request: Request) -> str:
            return self.keep_legal(episode.turns[request.turn].reply.text, request)

        return self.play(FunctionPolicy(same_reply), [scenario or episode.scenario], len(episode.turns))[0]

    def keep_legal(self, reply: str, request: Request) -> str:
        """Return a reply that was drawn for another observation, or a random one if this one forbids it."""
        with suppress(InvalidAction):
            if self.is_unlisted(self.task.parse(reply), request.observation):
                return get_random_reply(self.task)(request.observation, random.Random(request.seed))
        return reply

    def is_unlisted(self, action: JsonObject, observation: JsonObject) -> bool:
        return self.is_url_task and ActionSpace(self.report.description).is_unlisted(action, observation)

    def trace(self, episode: Episode) -> list[object]:
        """Return the part of the server's answers that a replay must repeat."""
        turns = [(self.task.fingerprint(each.observation or {}), each.reward) for each in episode.turns]
        return [self.task.fingerprint(episode.first_observation or {}), *turns, episode.stop_reason]


def drop_unscored(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.error is None]
