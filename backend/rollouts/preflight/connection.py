"""Preflight checks of the connection: why a server cannot be played, and how many sessions it allows."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from rollboard.backend.core.episodes import Episode
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    EnvironmentFailure,
    HandshakeRefused,
    NotOpenEnv,
    OutOfTime,
    Refusal,
    ServerFull,
    TimedOut,
)
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.envs.openenv.slots import load_capacity, save_capacity
from rollboard.backend.rollouts.preflight.context import PreflightContext
from rollboard.backend.rollouts.sessions.description import run_in_session
from rollboard.backend.schemas.endpoints import Description, Finding

MAX_PROBED_SESSIONS = 32
_PROBE_SECONDS = 4.0
_MAX_MISSES = 4


def diagnose_failure(failure: EnvironmentFailure, description: Description) -> Finding:
    """Turn the failure of a first reset into an error finding, with its likely cause and advice."""
    code, advice = _diagnose(failure, description)
    return Finding(code=code, severity="error", message=f"{failure} {advice}")


def _diagnose(failure: EnvironmentFailure, description: Description) -> tuple[str, str]:
    has_schema, status = "action" in description.schemas, getattr(failure, "status", 0)
    if isinstance(failure, ServerFull) or (isinstance(failure, OutOfTime) and has_schema):
        advice = "Nothing could be checked. Close the clients that hold its sessions, or try again later."
        return "busy", advice
    if isinstance(failure, Refusal):
        return "reset_failed", (
            "No episode can start. Check the reset arguments and their JSON types, then the server's log."
        )
    # A wrong websocket path gives 403 too, so that alone is no proof of a missing token.
    if status == 401 or (status == 403 and (has_schema or description.health == "HTTP 401")):
        advice = "The server wants a token, or another one. Give one that may use this endpoint."
        return "unauthorized", advice
    is_other_service = isinstance(failure, NotOpenEnv) or (
        not has_schema and description.health is not None and not isinstance(failure, HandshakeRefused)
    )
    if is_other_service or (0 < status < 500 and status != 429):
        return "not_openenv", (
            "Something answers here, but not as an OpenEnv websocket, so no episode can be played. Check the "
            "port and the path: the URL is what comes before /ws. A private Space looks like this without a "
            "token."
        )
    advice = "No episode can be played. Start the server, and check that the runner's machine can reach it."
    if isinstance(failure, TimedOut) and has_schema:
        advice = "No episode can be played. If its resets are just slow, raise endpoint_check_seconds."
    elif status >= 500 or description.url.endswith(".hf.space"):
        advice += " A sleeping Space may need a few minutes to wake."
    return "unreachable", advice


def check_survival(context: PreflightContext, episodes: Sequence[Episode]) -> bool:
    """Return whether the server is still there, if one of these episodes failed. If not, add a finding."""
    try:
        if any(each.stop_reason == "environment_error" for each in episodes):
            run_in_session(context.pool, context.scenarios[0], lambda *_: None)
    except EnvironmentFailure as failure:
        if type(failure) is ConnectionTrouble:  # Not merely full or slow.
            message = (
                f"{failure} The server answered at first, and stopped during the checks, which also send "
                "junk and empty actions. Look in its log for a crash, and start it again."
            )
            context.add_finding("unreachable", "error", message)
            return False
    return True


def probe_sessions(context: PreflightContext) -> None:
    """Find the server's session cap, and save it for later runs.

    The cap shows only in the refusal of one session too many.
    """
    report, slots = context.report, context.pool.slots
    if slots.in_use():  # Filling the server would hold up the run that is on it.
        report.sessions_opened = load_capacity(slots.folder) or 1
        message = "A run or the inspector is using this server, so its session cap was not probed again."
        message += f" Runs will hold up to {report.sessions_opened}."
        context.add_finding("cap_not_probed", "note", message)
        return
    report.sessions_opened, report.max_sessions = _open_until_full(context)
    if capacity := min(report.max_sessions or report.sessions_opened, MAX_PROBED_SESSIONS):
        save_capacity(slots.folder, capacity)
    if report.max_sessions == 1:
        context.add_finding(
            "single_session",
            "note",
            "The server allows one session at a time. Every reply still gets its true score, but episodes "
            "take turns, also between runs. For speed, start it with a higher max_concurrent_envs.",
        )


def _open_until_full(context: PreflightContext) -> tuple[int, int | None]:
    """Open sessions until the server refuses. Return how many were open at once, and the cap if it showed."""
    deadline = min(context.pool.endpoint.deadline, time.monotonic() + _PROBE_SECONDS)
    endpoint = replace(context.pool.endpoint, deadline=deadline)
    opened, misses = 0, list[ConnectionTrouble]()
    with ExitStack() as held, suppress(EnvironmentFailure):
        while opened < MAX_PROBED_SESSIONS and len(misses) < _MAX_MISSES and not context.pool.slots.in_use():
            try:
                held.enter_context(closing(OpenEnvSession(endpoint))).reset(context.scenarios[0])
                opened, misses = opened + 1, []
            except ConnectionTrouble as error:
                # One refusal may be a transient fault, or a session that is still closing.
                misses.append(error)
                time.sleep(0.05)
    stated = [each.max_sessions for each in misses if isinstance(each, ServerFull)]
    if len(stated) > 1 or len(misses) == _MAX_MISSES:
        return opened, max([opened, *filter(None, stated)]) or None
    return opened, None
