"""A server's description, its tools among it."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from rollboard.backend.core.episodes import Scenario
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    EnvironmentFailure,
    Refusal,
    ServerFull,
    StepResult,
)
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.envs.openenv.metadata import read_description
from rollboard.backend.rollouts.sessions.lease import SessionLease
from rollboard.backend.rollouts.sessions.pool import Batch, Pool
from rollboard.backend.schemas.action_schema import parse_schema
from rollboard.backend.schemas.endpoints import Description, Tool

T = TypeVar("T")
_TOOLS = TypeAdapter(list[Tool])
_TRIES = 4


def in_session(pool: Pool, scenario: Scenario, work: Callable[[OpenEnvSession, StepResult], T]) -> T:
    """Do something after a reset, on a session of its own. A dropped one starts it all again."""
    seat, tries = SessionLease(Batch(pool), lambda: False), 0
    try:
        while True:
            try:
                return work(*seat.start(scenario))
            except ConnectionTrouble as trouble:
                pool.endpoint.traffic.failed()
                tries += 1
                if tries == _TRIES or isinstance(trouble, ServerFull) or pool.endpoint.is_out_of_time:
                    raise
                pool.watch.stop_requested.wait(0.1 * tries)
    finally:
        seat.leave()


def describe(pool: Pool, scenario: Scenario) -> tuple[Description, EnvironmentFailure | None]:
    """As much as can be had, and what kept a session from adding the rest."""
    description = read_description(pool.endpoint)

    def look(session: OpenEnvSession, first: StepResult) -> None:
        description.first_observation = first.observation
        if _may_have_tools(description):
            with suppress(Refusal, ValidationError):
                listing = session.step({"type": "list_tools"}).observation
                description.tools = _TOOLS.validate_python(listing.get("tools", []))

    try:
        in_session(pool, scenario, look)
    except EnvironmentFailure as failure:
        return description, failure
    return description, None


def is_draftable(description: Description) -> bool:
    """Without a session."""
    return "action" in description.schemas and not _may_have_tools(description)


def _may_have_tools(description: Description) -> bool:
    """No route lists them. A tool server publishes the schema of a call, or that of the bare base action."""
    if (action := description.schemas.get("action")) is None:
        return False
    shape = parse_schema(action)
    is_bare = not shape.options and shape.properties.keys() <= {"metadata"}
    return is_bare or any(word in json.dumps(action) for word in ('"tool_name"', '"list_tools"'))
