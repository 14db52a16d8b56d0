"""Running the preflight's checks in order of importance, within a time limit."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from rollboard.backend.config.building import Values, flatten, seeded
from rollboard.backend.config.definition import looks_like_an_answer
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject
from rollboard.backend.core.home import Home
from rollboard.backend.envs.environment import EnvironmentFailure, OutOfTime
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url.choosing import choose_settings, with_choices
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.preflight import replay, rewards, survey
from rollboard.backend.rollouts.preflight.connection import diagnose_failure, probe_sessions
from rollboard.backend.rollouts.preflight.context import PreflightContext, drop_unscored
from rollboard.backend.rollouts.preflight.scenarios import choose_scenarios, read_start
from rollboard.backend.rollouts.sessions.access import build_endpoint, build_slots
from rollboard.backend.rollouts.sessions.description import can_draft_without_session, describe_server
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.endpoints import Finding, Preflight
from rollboard.backend.schemas.formatting import NO_REPLAY

_SLOW_SECONDS = 1.0
# Roughly how many episodes the checks play for each case that they use.
_EPISODES_PER_CASE = 10
_MAX_CASES, _ENOUGH_CASES = 8, 3


def run_preflight(spec: RunSpec, home: Home, given: Values | None = None) -> Preflight:
    """Test the spec's server with scripted policies, and report what a run on it would meet.

    It describes the server, probes its session cap, checks that episodes replay and that seeds and reset
    arguments matter, and plays junk, empty, repeated and random actions to see what the rewards pay for. The
    inspector shows the report, and a job builds its task and its pool from it.

    A server's problems become findings, not exceptions; `BadInput` is for a spec or token that cannot be
    used. The checks size themselves to fit `endpoint_check_seconds`, and add the finding `incomplete` if time
    runs out.

    With `given`, the values that a URL task's user set, it also plays at random to choose the other settings,
    and judges the rewards as they will then be.
    """
    started = time.monotonic()
    endpoint = build_endpoint(spec, home, deadline=started + spec.endpoint_check_seconds)
    pool = Pool(endpoint, build_slots(endpoint, home), retries=2)
    task = resolve_task(spec)
    description, failure = describe_server(pool, task.first_scenarios[0])
    report = Preflight(description=description, checked_at=datetime.now(UTC))
    if failure is None:
        state: JsonObject = {}
        if given is not None:
            report.choices = survey.choose_unstable_fields(pool, spec, given, description)
            with suppress(EnvironmentFailure):
                start = read_start(pool, first := task.first_scenarios[0])
                state = start.state
                if "definition.scenarios" not in flatten(given):
                    report.choices += (found := choose_scenarios(pool, description, first, start))
                    given = add_choices(given, found)  # Later choices add seeds to them.
            spec = seeded(with_choices(spec, report.choices))
        task = resolve_task(draft_definition(spec, description), description)
        _run_checks(PreflightContext(task, report, spec.definition is not None, pool), spec, given, state)
    elif isinstance(failure, OutOfTime) and pool.slots.in_use() and can_draft_without_session(description):
        message = (
            "A run holds every session, so nothing was checked. A run that is queued is checked as it starts."
        )
        report.findings.append(Finding(code="busy", severity="warning", message=message))
        report.choices = [] if given is None else choose_settings(spec, given, report, [])
    else:
        report.findings.append(diagnose_failure(failure, description))
    report.latency, report.seconds = endpoint.traffic.latency(), time.monotonic() - started
    return report


def _run_checks(context: PreflightContext, spec: RunSpec, given: Values | None, state: JsonObject) -> None:
    report = context.report
    if context.is_url_task and "action" not in report.description.schemas and not report.description.tools:
        context.add_finding(
            "no_schema",
            "warning",
            "The server publishes no action schema, so the drafted prompt and random actions are blind. "
            "Write definition.system, and list legal actions in definition.actions.",
        )
    if spec.definition and spec.definition.fields is None:
        seen = {name for name, value in (report.description.first_observation or {}).items() if value}
        if hidden := sorted(filter(looks_like_an_answer, seen)):
            context.add_finding(
                "fields_hidden",
                "note",
                f"The prompt leaves out {', '.join(hidden)}, which may give the answer away. "
                "If the model needs one of them, list the fields in definition.fields.",
            )
    probe_sessions(context)
    explorer = scripted_policy("random", context.task, 0)
    cases, turns = _plan_budget(context, context.play(explorer, context.scenarios[:1], 1)[0])
    scenarios = context.scenarios[:cases]
    samples = drop_unscored(context.play(explorer, scenarios[:4], turns))
    if samples:
        replay.check_replay(context, samples)
    played = rewards.play_baselines(context, scenarios, turns)
    if not report.ok:  # The server has gone, so all further findings and choices would be blind.
        return
    all_episodes = [episode for episodes in played.values() for episode in episodes]
    if samples:
        replay.check_seeds(context, samples)
        replay.check_arguments(context, samples)
        replay.check_reuse(context, samples[0])
    surveyed = [] if given is None else survey.play_at_random(context, spec, given)
    report.rewards = rewards.profile_rewards([*samples, *all_episodes, *surveyed])
    if context.is_url_task:
        report.description.example = survey.find_example(surveyed or [*samples, *played["random"]])
    if given is not None:
        report.choices += (chosen := choose_settings(spec, given, report, surveyed, state))
        spec = with_choices(spec, chosen)
    graded_task = resolve_task(draft_definition(spec, report.description), report.description, report.rewards)
    if not (spec.definition and spec.definition.functions):  # Otherwise `check_task` judges them.
        for episode in all_episodes:
            grade(graded_task, episode)
        report.baselines = rewards.summarise_baselines(played)
        has_signal = spec.judge.is_on or _returns_differ(surveyed, graded_task.max_turns)
        rewards.check_rewards(context, played, has_signal)
        trains_on_random = spec.warm_start.source == "random" or spec.rollouts.exploration > 0
        rewards.check_progress(context, [*all_episodes, *samples, *surveyed], trains_on_random)
    _check_limits(replace(context, task=graded_task), spec, [*all_episodes, *surveyed])
    _check_coverage(context, played["random"], turns)


def _returns_differ(episodes: list[Episode], turns: int) -> bool:
    return len({round(sum(turn.reward or 0 for turn in each.turns[:turns]), 9) for each in episodes}) > 1


def _plan_budget(context: PreflightContext, one_turn: Episode) -> tuple[int, int]:
    """Return how many cases, and how many turns of each, fit the time that is left."""
    endpoint = context.pool.endpoint
    latency = endpoint.traffic.latency()
    step = max(1e-4, sum(turn.latency_seconds or 0 for turn in one_turn.turns))
    # A new connection costs a few round trips before its reset.
    connect_seconds = 3 * (latency.median_seconds if latency else 0)
    episode_seconds = endpoint.seconds_left / _EPISODES_PER_CASE
    turns = min(context.task.max_turns, max(2, int((episode_seconds / 3 - connect_seconds) / step)))
    length = 1 if one_turn.stop_reason == "done" else turns
    return min(_MAX_CASES, max(1, int(episode_seconds / (connect_seconds + length * step)))), turns


def _check_limits(context: PreflightContext, spec: RunSpec, all_episodes: list[Episode]) -> None:
    stops = {each.stop_reason for each in all_episodes}
    if "turn_limit" in stops and "done" not in stops:
        turns = max(len(each.turns) for each in all_episodes)
        context.add_finding(
            "never_done",
            "note",
            f"No episode ended within {turns} turns. Runs cut episodes off after {context.task.max_turns}; "
            "raise definition.max_turns if the goal needs more.",
        )
    if spec.definition and context.task.success is None and not spec.definition.success_function:
        context.add_finding(
            "no_success_rule",
            "note",
            "No observation field says whether an episode succeeded, and neither done nor a reward does, so "
            "runs report no success rate. Set definition.success.",
        )
    latency = context.pool.endpoint.traffic.latency()
    if latency and latency.median_seconds > _SLOW_SECONDS:
        context.add_finding(
            "slow",
            "note",
            f"An answer takes {latency.median_seconds:.1f} s, so the server will set the pace of training. "
            "Allow more sessions, and for long episodes turn endpoint_replay off.",
        )


def _check_coverage(context: PreflightContext, played: list[Episode], turns: int) -> None:
    """Say so if the time ran out, or allowed only a few cases or the first turns of each."""
    is_cut = turns < context.task.max_turns and any(each.stop_reason == "turn_limit" for each in played)
    is_few = len(played) < min(_ENOUGH_CASES, len(context.scenarios))
    if context.pool.endpoint.is_out_of_time:
        what = "The time ran out before every check was done, so a missing finding proves nothing."
    elif is_cut or is_few:
        what = (
            f"There was time for only {len(played)} case{'s' * (len(played) != 1)} of up to {turns} turns, "
            "so the findings rest on little, and a missing one proves nothing."
        )
    else:
        return
    context.add_finding("incomplete", "warning", f"{what} Raise endpoint_check_seconds to finish the checks.")


def find_obstacles(preflight: Preflight, spec: RunSpec) -> str:
    """Return why this run cannot use the server, or an empty string if it can."""
    if spec.uses_stored_states and preflight.replayable is False:
        return f"rollouts.mode: this server does not replay. {NO_REPLAY}"
    return preflight.blocking_findings(spec.kind) or _find_constraint_problem(preflight, spec)


def _find_constraint_problem(preflight: Preflight, spec: RunSpec) -> str:
    if (
        spec.definition is None
        or (constraint := resolve_task(spec, preflight.description).constraint) is None
    ):
        return ""
    try:
        problem = constraint(preflight.description.first_observation or {}).find_problem()
    except Ungradable as error:
        return f"rollouts.constrained: {error}"
    advice = "List the actions in definition.actions, or turn the constraint off."
    return (
        f"rollouts.constrained: the action's schema cannot be enforced ({problem}). {advice}"
        if problem
        else ""
    )
