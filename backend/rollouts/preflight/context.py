"""The state and helpers that every preflight check shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.core.policy import FunctionPolicy, Policy, Request
from rollboard.backend.envs.task import Task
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
            return episode.turns[request.turn].reply.text

        return self.play(FunctionPolicy(same_reply), [scenario or episode.scenario], len(episode.turns))[0]

    def trace(self, episode: Episode) -> list[object]:
        """Return the part of the server's answers that a replay must repeat."""
        turns = [(self.task.fingerprint(each.observation or {}), each.reward) for each in episode.turns]
        return [self.task.fingerprint(episode.first_observation or {}), *turns, episode.stop_reason]


def drop_unscored(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.error is None]
