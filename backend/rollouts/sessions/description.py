"""Describing a server, including what only a session shows: its first observation and its tools."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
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
from rollboard.backend.envs.openenv.metadata import fetch_description
from rollboard.backend.rollouts.sessions.lease import SessionLease
from rollboard.backend.rollouts.sessions.pool import Batch, Pool
from rollboard.backend.schemas.action_schema import parse_schema
from rollboard.backend.schemas.endpoints import Description, Tool

T = TypeVar("T")
_TOOLS = TypeAdapter(list[Tool])
_TRIES = 4


def run_in_session(pool: Pool, scenario: Scenario, work: Callable[[OpenEnvSession, StepResult], T]) -> T:
    """Reset a new session, and return `work(session, first_result)`.

    A dropped connection starts it all again, a few times.
    """
    tries = 0
    with closing(SessionLease(Batch(pool), lambda: False)) as lease:
        while True:
            try:
                return work(*lease.start(scenario))
            except ConnectionTrouble as error:
                pool.endpoint.traffic.record_error()
                tries += 1
                if tries == _TRIES or isinstance(error, ServerFull) or pool.endpoint.is_out_of_time:
                    raise
                pool.watch.stop_requested.wait(0.1 * tries)


def describe_server(pool: Pool, scenario: Scenario) -> tuple[Description, EnvironmentFailure | None]:
    """Return as much of the description as can be had, and the failure that kept a session from the rest."""
    description = fetch_description(pool.endpoint)

    def inspect(session: OpenEnvSession, first: StepResult) -> None:
        description.first_observation = first.observation
        if _may_have_tools(description):
            with suppress(Refusal, ValidationError):
                listing = session.step({"type": "list_tools"}).observation
                description.tools = _TOOLS.validate_python(listing.get("tools", []))

    try:
        run_in_session(pool, scenario, inspect)
    except EnvironmentFailure as failure:
        return description, failure
    return description, None


def can_draft_without_session(description: Description) -> bool:
    """Return whether the HTTP routes alone gave enough to draft a task definition."""
    return "action" in description.schemas and not _may_have_tools(description)


def _may_have_tools(description: Description) -> bool:
    """Guess from the action schema whether the server has tools, since no route lists them.

    A tool server publishes the schema of a tool call, or that of the bare base action.
    """
    if (action := description.schemas.get("action")) is None:
        return False
    schema = parse_schema(action)
    is_bare = not schema.options and schema.properties.keys() <= {"metadata"}
    return is_bare or any(word in json.dumps(action) for word in ('"tool_name"', '"list_tools"'))
