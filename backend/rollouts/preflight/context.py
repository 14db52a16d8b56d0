"""The state and helpers that every preflight check shares."""

import json
import random
import time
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

_HANG_SECONDS = 2.0


@dataclass(frozen=True)
class Findings:
    """The task under test, and the report that the checks fill in."""

    task: Task
    report: Preflight
    is_url_task: bool

    def add_finding(self, code: str, severity: Severity, message: str) -> None:
        self.report.findings.append(Finding(code=code, severity=severity, message=message))

    def has_finding(self, code: str) -> bool:
        return any(each.code == code for each in self.report.findings)

    def advise(self, for_a_url: str, otherwise: str) -> str:
        return for_a_url if self.is_url_task else otherwise

    def trace(self, episode: Episode) -> list[object]:
        """Return the part of the server's answers that a replay must repeat."""
        turns = [(self.task.fingerprint(each.observation or {}), each.reward) for each in episode.turns]
        return [self.task.fingerprint(episode.first_observation or {}), *turns, episode.stop_reason]


@dataclass(frozen=True)
class PreflightContext(Findings):
    """The same with a server, on which the checks play."""

    pool: Pool

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self.task.first_scenarios

    def play(self, policy: Policy, scenarios: Sequence[Scenario], turns: int | None = None) -> list[Episode]:
        """Play episodes ungraded, because only the checks can tell a missing reward from a normal null."""
        task = replace(
            self.task, max_turns=turns or self.task.max_turns, rewards={}, success=None, columns=lambda _: {}
        )
        started = time.monotonic()
        episodes = EnvRolloutRunner(task, self.pool).play(policy, scenarios)
        self._report_hang(episodes, time.monotonic() - started)
        return episodes

    def _report_hang(self, episodes: Sequence[Episode], seconds: float) -> None:
        """Name an action that went unanswered for much longer than any other took."""
        answered = [turn.latency_seconds or 0 for each in episodes for turn in each.turns]
        waited, latency = seconds - sum(answered), self.pool.endpoint.traffic.latency()
        patience = min(_HANG_SECONDS, self.pool.endpoint.timeout_seconds)
        is_long = waited >= max(patience, 10 * latency.median_seconds if latency else 0)
        for each in episodes if is_long and not self.has_finding("action_hangs") else ():
            is_late = each.error and (self.pool.endpoint.is_out_of_time or "did not answer" in each.error)
            if is_late and each.turns and each.turns[-1].observation is None:
                action = json.dumps(each.turns[-1].action, ensure_ascii=False)[:200]
                message = (
                    f"The server did not answer {action} at turn {len(each.turns)}, in {waited:.0f} s of "
                    "waiting. A run waits endpoint_timeout_seconds for each try of such an action, and "
                    "leaves the episode unscored. Fix the server, or keep the model from that action."
                )
                return self.add_finding("action_hangs", "warning", message)
        return None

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


def drop_unscored(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.error is None]
