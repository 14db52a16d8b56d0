"""The checks in order of importance, within a time limit."""

import time
from datetime import UTC, datetime

from rollboard.backend.config.definition import looks_like_an_answer
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.home import Home
from rollboard.backend.envs.environment import OutOfTime
from rollboard.backend.envs.registry import task_for
from rollboard.backend.envs.url.drafting import drafted
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.preflight import replay, rewards
from rollboard.backend.rollouts.preflight.connection import probe_sessions, why_unplayable
from rollboard.backend.rollouts.preflight.trials import Trials, played_out
from rollboard.backend.rollouts.sessions.access import endpoint_for, slots_for
from rollboard.backend.rollouts.sessions.description import describe, is_draftable
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.endpoints import Finding, Preflight
from rollboard.backend.schemas.formatting import NO_REPLAY

_SLOW_SECONDS = 1.0
# Roughly how many episodes the checks play for each case that they use.
_EPISODES_PER_CASE = 10
_MAX_CASES = 8


def run_preflight(spec: RunSpec, home: Home) -> Preflight:
    started = time.monotonic()
    endpoint = endpoint_for(spec, home, deadline=started + spec.endpoint_check_seconds)
    pool = Pool(endpoint, slots_for(endpoint, home), retries=2)
    task = task_for(spec)
    description, failure = describe(pool, task.first_scenarios[0])
    report = Preflight(description=description, checked_at=datetime.now(UTC))
    if failure is None:
        spec = drafted(spec, description)
        _check(Trials(task_for(spec, description), pool, report, spec.definition is not None), spec)
    elif isinstance(failure, OutOfTime) and pool.slots.in_use() and is_draftable(description):
        message = (
            "A run holds every session, so nothing was checked. A run that is queued is checked as it starts."
        )
        report.findings.append(Finding(code="busy", severity="warning", message=message))
    else:
        report.findings.append(why_unplayable(failure, description))
    report.latency, report.seconds = endpoint.traffic.latency(), time.monotonic() - started
    return report


def _check(trials: Trials, spec: RunSpec) -> None:
    report = trials.report
    if trials.is_url_task and "action" not in report.description.schemas and not report.description.tools:
        trials.find(
            "no_schema",
            "warning",
            "The server publishes no action schema, so the drafted prompt and random actions are blind. "
            "Write definition.system, and list legal actions in definition.actions.",
        )
    if spec.definition and spec.definition.fields is None:
        seen = {name for name, value in (report.description.first_observation or {}).items() if value}
        if hidden := sorted(filter(looks_like_an_answer, seen)):
            trials.find(
                "fields_hidden",
                "note",
                f"The prompt leaves out {', '.join(hidden)}, which may give the answer away. "
                "If the model needs one of them, list the fields in definition.fields.",
            )
    probe_sessions(trials)
    explorer = scripted_policy("random", trials.task, 0)
    cases, turns = _affordable(trials, trials.play(explorer, trials.scenarios[:1], 1)[0])
    scenarios = trials.scenarios[:cases]
    samples = played_out(trials.play(explorer, scenarios[:4], turns))
    if samples:
        replay.check_replay(trials, samples)
    played = rewards.play_baselines(trials, scenarios, turns)
    everyone = [episode for episodes in played.values() for episode in episodes]
    report.rewards = rewards.reward_habits([*samples, *everyone])
    graded_task = task_for(spec, report.description, report.rewards)
    for episode in everyone:
        grade(graded_task, episode)
    report.baselines = rewards.summarise(played)
    rewards.check_rewards(trials, played)
    if samples:
        replay.check_seeds(trials, samples)
        replay.check_arguments(trials, samples)
        replay.check_reuse(trials, samples[0])
    _check_limits(trials, everyone, turns)


def _affordable(trials: Trials, one_turn: Episode) -> tuple[int, int]:
    """How many cases, and how many turns of each, fit the time that is left."""
    endpoint = trials.pool.endpoint
    latency = endpoint.traffic.latency()
    step = max(1e-4, sum(turn.latency_seconds or 0 for turn in one_turn.turns))
    # A new connection costs a few round trips before its reset.
    opening = 3 * (latency.median_seconds if latency else 0)
    episode_seconds = endpoint.seconds_left / _EPISODES_PER_CASE
    turns = min(trials.task.max_turns, max(2, int((episode_seconds / 3 - opening) / step)))
    length = 1 if one_turn.stop_reason == "done" else turns
    return min(_MAX_CASES, max(1, int(episode_seconds / (opening + length * step)))), turns


def _check_limits(trials: Trials, everyone: list[Episode], turns: int) -> None:
    stops = {each.stop_reason for each in everyone}
    if "turn_limit" in stops and "done" not in stops:
        trials.find(
            "never_done",
            "note",
            f"No episode ended within {turns} turns. Runs cut episodes off after {trials.task.max_turns}; "
            "raise definition.max_turns if the goal needs more.",
        )
    if trials.is_url_task and trials.task.success is None:
        trials.find(
            "no_success_rule",
            "note",
            "No observation field says whether an episode succeeded, and neither done nor a reward does, so "
            "runs report no success rate. Set definition.success.",
        )
    latency = trials.pool.endpoint.traffic.latency()
    if latency and latency.median_seconds > _SLOW_SECONDS:
        trials.find(
            "slow",
            "note",
            f"An answer takes {latency.median_seconds:.1f} s, so the server will set the pace of training. "
            "Allow more sessions, and for long episodes turn endpoint_replay off.",
        )
    if trials.pool.endpoint.is_out_of_time:
        trials.find(
            "incomplete",
            "warning",
            "The time ran out before every check was done, so a missing finding proves nothing. "
            "Raise endpoint_check_seconds to finish them.",
        )


def obstacles(preflight: Preflight, spec: RunSpec) -> str:
    """Empty if there are none."""
    if spec.uses_stored_states and preflight.replayable is False:
        return f"rollouts.mode: this server does not replay. {NO_REPLAY}"
    return preflight.obstacles(spec.kind)
