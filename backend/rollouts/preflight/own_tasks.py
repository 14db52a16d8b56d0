"""The preflight of a task that brings its own code: what mindless and expert play earn in it.

It plays through the task's rollout runner, with its real graders, so only child processes call it.
"""

import time
from datetime import UTC, datetime

from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.policy import FunctionPolicy, Policy
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.policies.scripted import scripted_policy, seeded_policy
from rollboard.backend.rollouts.preflight import rewards
from rollboard.backend.rollouts.preflight.context import Findings, drop_unscored
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.schemas.endpoints import Description, Latency, Preflight

_MAX_CASES, _ENOUGH_CASES = 8, 3


def check_task(runner: RolloutRunner, seconds: float, server: Preflight | None = None) -> Preflight:
    """Play the baselines case by case for about `seconds`. `server` is its server's report, to add to."""
    started, task = time.monotonic(), runner.task
    report = server.model_copy(deep=True) if server else _new_report(task)
    findings, policies = Findings(task, report, is_url_task=server is not None), _baselines(task)
    played: dict[str, list[Episode]] = {name: [] for name in policies}
    for scenario in task.first_scenarios[:_MAX_CASES]:
        for name, policy in policies.items():
            played[name] += runner.play(policy, [scenario])
        if time.monotonic() - started > seconds:
            break
    episodes = [episode for each in played.values() for episode in each]
    report.baselines = rewards.summarise_baselines(played)
    if not any(each.turns for each in episodes):
        findings.add_finding("reset_failed", "error", f"No episode could start. {episodes[0].error}")
        return report
    if server is None:
        report.description.first_observation = episodes[0].first_observation
        report.latency = _latency(episodes)
        _check_replay(findings, runner, max(drop_unscored(episodes), key=_length, default=None))
    rewards.check_rewards(findings, played, has_signal=False)
    rewards.check_progress(findings, episodes, needs_random_play=False)
    _check_failures(findings, played)
    if (cases := len(played["junk"])) < min(_ENOUGH_CASES, len(task.first_scenarios)):
        message = f"There was time for only {cases} of the cases. Raise endpoint_check_seconds for more."
        findings.add_finding("incomplete", "warning", message)
    report.seconds += time.monotonic() - started
    return report


def _new_report(task: Task) -> Preflight:
    description = Description(url=task.name, metadata={"description": task.description})
    return Preflight(description=description, checked_at=datetime.now(UTC), has_server=False)


def _baselines(task: Task) -> dict[str, Policy]:
    policies: dict[str, Policy] = {
        "junk": seeded_policy(task.junk_reply, 0),
        "empty": seeded_policy(task.empty_reply, 0),
    }
    if task.random_reply:
        policies["random"] = seeded_policy(task.random_reply, 1)
    if task.expert is not None:
        policies["expert"] = scripted_policy("expert", task, 0)
    return policies


def _length(episode: Episode) -> int:
    return len(episode.accepted_turns)


def _latency(episodes: list[Episode]) -> Latency:
    seconds = sorted(turn.latency_seconds or 0 for each in episodes for turn in each.turns)
    errors = sum(each.stop_reason == "environment_error" for each in episodes)
    median = seconds[len(seconds) // 2]
    return Latency(median_seconds=median, max_seconds=seconds[-1], requests=len(seconds), errors=errors)


def _check_replay(findings: Findings, runner: RolloutRunner, episode: Episode | None) -> None:
    if episode is None or episode.first_observation is None or not episode.turns:
        return
    replies = [turn.reply.text for turn in episode.turns]
    same = FunctionPolicy(lambda request: replies[min(request.turn, len(replies) - 1)])
    for again in drop_unscored(runner.play(same, [episode.scenario])):
        findings.report.replayable = findings.trace(again) == findings.trace(episode)
    if findings.report.replayable is False:
        findings.add_finding(
            "not_replayable",
            "warning",
            "The same seed and replies gave different results, so part of a group's differences is luck. "
            "Take all of the environment's randomness from reset's seed.",
        )


def _check_failures(findings: Findings, played: dict[str, list[Episode]]) -> None:
    """Report an expert that fails, and replies on which the code crashes: a model will write those too."""
    judged = [
        each for each in played.get("expert", []) if each.success is not None or each.outcome != "scored"
    ]
    if failed := [each for each in judged if not each.success]:
        cause = failed[0].error or failed[0].turns[-1].invalid_reason or ""
        message = f"The expert did not solve {len(failed)} of {len(judged)} cases. {cause}"
        findings.add_finding("expert_fails", "warning", message.strip())
    mindless = [*played["junk"], *played["empty"]]
    crashed = [each for each in mindless if each.error and each.stop_reason != "grader_error"]
    if crashed and not findings.has_finding("step_errors"):
        findings.add_finding(
            "step_errors",
            "warning",
            f"{len(crashed)} of {len(mindless)} episodes of junk or empty replies failed. {crashed[0].error} "
            "Such episodes are unscored, so the model is not taught to avoid them. Raise InvalidAction.",
        )
