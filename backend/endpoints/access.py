"""From a spec to its server: the address, the token and the sessions."""

import math
import os
from contextlib import suppress

from rollboard.backend.endpoint_records import Preflight
from rollboard.backend.endpoints.outages import OutageWatch
from rollboard.backend.endpoints.pool import MAX_RESETS, Pool
from rollboard.backend.environments.openenv_client import Endpoint
from rollboard.backend.environments.slots import Slots, known_capacity
from rollboard.backend.errors import BadInput
from rollboard.backend.home import Home
from rollboard.backend.spec import RunSpec
from rollboard.backend.urls import fits_a_header


def endpoint_for(spec: RunSpec, home: Home, deadline: float = math.inf) -> Endpoint:
    if spec.server is None:
        raise BadInput(f"The task {spec.task} runs its own environment. Give a URL, or set endpoint.")
    token = token_from_variable(spec) or saved_token(home, spec.server)
    return Endpoint(spec.server, token, spec.endpoint_timeout_seconds, deadline)


def slots_for(endpoint: Endpoint, home: Home, capacity: int | None = None) -> Slots:
    """One session, which is OpenEnv's default, unless more are known to exist."""
    folder = home.endpoint_folder(endpoint.url)
    return Slots(folder, capacity or known_capacity(folder) or 1)


def pool_for(spec: RunSpec, home: Home, preflight: Preflight, watch: OutageWatch) -> Pool:
    endpoint = endpoint_for(spec, home)
    found = preflight.max_sessions or preflight.sessions_opened or None
    sessions = min(filter(None, [spec.endpoint_sessions, preflight.max_sessions]), default=found)
    return Pool(
        endpoint,
        slots_for(endpoint, home, sessions),
        replays=bool(preflight.replayable and spec.endpoint_replay),
        max_resets=1 if preflight.cases_recur is False or preflight.replayable else MAX_RESETS,
        retries=spec.endpoint_retries,
        watch=watch,
    )


def token_from_variable(spec: RunSpec) -> str | None:
    return secret_from_variable("endpoint_token_variable", spec.endpoint_token_variable)


def secret_from_variable(field: str, variable: str | None) -> str | None:
    if variable is None:
        return None
    if variable == "ROLLBOARD_TOKEN":
        raise BadInput(f"{field}: the runner's own token is never sent to an endpoint.")
    token = os.environ.get(variable, "").strip()
    if not fits_a_header(token):
        raise BadInput(
            f"{field}: the runner has no environment variable of that name with a token in "
            "it. Give the variable's name, not the token, and set it before the runner starts."
        )
    return token


def saved_token(home: Home, url: str) -> str | None:
    with suppress(FileNotFoundError):
        return (home.endpoint_folder(url) / "token").read_text()
    return None


def save_token(home: Home, url: str, token: str | None) -> None:
    """In a file that only this user can read, for this one address. None forgets it."""
    file = home.endpoint_folder(url) / "token"
    if token is None:
        file.unlink(missing_ok=True)
        return
    if not fits_a_header(token := token.strip().removeprefix("Bearer ")):
        raise BadInput("token: must be printable ASCII characters.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.write_text(token)
