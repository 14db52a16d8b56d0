"""The play from which a URL task's settings are chosen."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from pydantic import JsonValue

from rollboard.backend.config.building import Values, flatten
from rollboard.backend.config.definition import TaskDefinition, compared_fields
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode
from rollboard.backend.envs.environment import EnvironmentFailure
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url import defaults
from rollboard.backend.envs.url.actions import ActionSpace, reports_error
from rollboard.backend.envs.url.constraints import LegalReplies
from rollboard.backend.envs.url.prompting import looks_like_id_or_time
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.preflight.context import PreflightContext, drop_unscored
from rollboard.backend.rollouts.sessions.description import run_in_session
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.endpoints import Choice, Description

_FEWEST_EPISODES = 4


def choose_unstable_fields(
    pool: Pool, spec: RunSpec, given: Values, description: Description
) -> list[Choice]:
    """Find clocks and random ids under unusual names, which would make every episode look like a new case.

    Only where the actions are listed, since otherwise a reply may have to quote one.
    """
    definition, first = spec.definition or TaskDefinition(), description.first_observation or {}
    suspects = [
        name
        for name in compared_fields(definition, first)
        if looks_like_id_or_time(first[name])
        and name not in (definition.fields or [])
        and name.isidentifier()
    ]
    is_listed = LegalReplies(ActionSpace(description), definition.actions).listed(first)
    if not (suspects and is_listed) or "definition.unstable_fields" in flatten(given):
        return []
    try:
        again = run_in_session(
            pool, resolve_task(spec).first_scenarios[0], lambda _, start: start.observation
        )
    except EnvironmentFailure:
        return []
    names: list[JsonValue] = [name for name in suspects if again.get(name) != first[name]]
    reason = "They look like ids or clocks and differ for one seed, so they are neither shown nor compared."
    choice = Choice(topic="Ids and clocks", settings={"definition.unstable_fields": names}, reason=reason)
    return [choice] if names else []


def find_example(episodes: Sequence[Episode]) -> str | None:
    """Return a first reply that the server took, the best paid of those after which the episode went on.

    One that ends the episode will do only where every accepted one did.
    """
    taken = [
        each
        for each in episodes
        if each.turns
        and (after := each.turns[0].observation) is not None
        and not reports_error(each.first_observation or {}, after)
    ]
    went_on = [each for each in taken if len(each.turns) > 1 or each.stop_reason != "done"]
    # In an episode of one turn, the best paid reply would be the answer to that case.
    pick = max if went_on else min
    best = pick(went_on or taken, key=lambda each: each.turns[0].reward or 0, default=None)
    return best.turns[0].reply.text if best else None


def play_at_random(context: PreflightContext, spec: RunSpec, given: Values) -> list[Episode]:
    """Play the replies that a constraint would allow, for at most half of the time that is left."""
    endpoint, turns = context.pool.endpoint, defaults.SURVEY_EPISODE_TURNS
    seconds = min(defaults.SURVEY_SECONDS, endpoint.seconds_left / 2)
    deadline = time.monotonic() + seconds
    if spec.rollouts.max_turns or "definition.max_turns" in flatten(given):
        turns = min(turns, context.task.max_turns)
    if latency := endpoint.traffic.latency():
        turns = min(turns, int(seconds / _FEWEST_EPISODES / max(latency.median_seconds, 1e-6)))
    rollouts = spec.rollouts.model_copy(update={"constrained": True})
    task = resolve_task(spec.model_copy(update={"rollouts": rollouts}), context.report.description)
    # With no prompt, since a user's template that fails is another check's finding.
    player = replace(context, task=replace(task, constraint=None, prompt=lambda _: []))
    episodes: list[Episode] = []
    for number, scenario in enumerate(islice(cycle(context.scenarios), defaults.SURVEY_EPISODES)):
        is_enough = sum(len(each.turns) for each in episodes) >= defaults.SURVEY_TURNS
        if is_enough or turns < 1 or time.monotonic() > deadline:
            break
        episodes += player.play(scripted_policy("random", task, number), [scenario], turns)
    return [each for each in drop_unscored(episodes) if each.accepted_turns]
