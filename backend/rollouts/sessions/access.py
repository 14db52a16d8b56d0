"""From a spec to its server: the address, the token and the pool of sessions."""

import math
import os
from contextlib import suppress

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.files import make_private
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import auth_secrets, check_hub_token_destination, is_auth_variable
from rollboard.backend.core.urls import is_header_safe
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.slots import Slots, load_capacity
from rollboard.backend.rollouts.policies.server import is_server
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.rollouts.sessions.pool import MAX_RESETS, Pool
from rollboard.backend.schemas.endpoints import Preflight

_NEVER_SENT = "the runner's own token and login settings are never sent to another server."


def build_endpoint(spec: RunSpec, home: Home, deadline: float = math.inf) -> Endpoint:
    """Return the spec's server, with the token from its variable or else the one saved for that address."""
    if spec.server is None:
        raise BadInput(f"The task {spec.task} runs its own environment. Give a URL, or set endpoint.")
    token = token_from_variable(spec) or load_token(home, spec.server)
    return Endpoint(spec.server, token, spec.endpoint_timeout_seconds, deadline)


def build_slots(endpoint: Endpoint, home: Home, capacity: int | None = None) -> Slots:
    """Return the endpoint's slots: one, which is OpenEnv's default, unless more are known to exist."""
    folder = home.endpoint_folder(endpoint.url)
    return Slots(folder, capacity or load_capacity(folder) or 1)


def build_pool(spec: RunSpec, home: Home, preflight: Preflight, watch: OutageWatch) -> Pool:
    """Build a run's pool from its settings and from what the preflight found out about the server."""
    endpoint = build_endpoint(spec, home)
    found = preflight.max_sessions or preflight.sessions_opened or None
    sessions = min(filter(None, [spec.endpoint_sessions, preflight.max_sessions]), default=found)
    return Pool(
        endpoint,
        build_slots(endpoint, home, sessions),
        replays=bool(preflight.replayable and spec.endpoint_replay),
        max_resets=1 if preflight.cases_recur is False or preflight.replayable else MAX_RESETS,
        retries=spec.endpoint_retries,
        watch=watch,
    )


def token_from_variable(spec: RunSpec) -> str | None:
    """Return the environment server's token from the variable that the spec names, if it names one."""
    token = secret_from_variable("endpoint_token_variable", spec.endpoint_token_variable)
    if spec.server is not None:
        check_hub_token_destination("endpoint_token_variable", token, spec.server)
    return token


def require_usable_key(spec: RunSpec) -> None:
    """Raise `BadInput` if an API key for a policy or the judge is missing or may not be sent.

    Called before a run is queued. Its job would refuse the same.
    """
    field = "evaluation.api_key_variable"
    key = secret_from_variable(field, spec.evaluation.api_key_variable)
    for server in filter(is_server, spec.evaluation.policies):
        check_hub_token_destination(field, key, server.partition("#")[0])
    judge_key(spec)


def judge_key(spec: RunSpec) -> str | None:
    """Return the API key for the judge's server, if it is on one and the spec names a key."""
    if not is_server(server := spec.judge.model or ""):
        return None
    key = secret_from_variable(field := "judge.api_key_variable", spec.judge.api_key_variable)
    check_hub_token_destination(field, key, server.partition("#")[0])
    return key


def secret_from_variable(field: str, variable: str | None) -> str | None:
    """Read a secret from the environment variable that the spec's `field` names, if it names one.

    Raises `BadInput` if it is unset, does not fit a header, or is one of the runner's own secrets.
    """
    if variable is None:
        return None
    token = os.environ.get(variable, "").strip()
    if is_auth_variable(variable) or token in auth_secrets():
        raise BadInput(f"{field}: {_NEVER_SENT}")
    if not is_header_safe(token):
        raise BadInput(
            f"{field}: the runner has no environment variable of that name with a token in "
            "it. Give the variable's name, not the token, and set it before the runner starts."
        )
    return token


def load_token(home: Home, url: str) -> str | None:
    """Return the token that was saved for this address, if any."""
    file = home.endpoint_folder(url) / "token"
    make_private(file, "If they may have read it, change that server's token.")
    with suppress(FileNotFoundError):
        return file.read_text()
    return None


def check_token(home: Home, url: str, token: str) -> str:
    """Return a typed token as it is to be sent. Raises BadInput if it may not go to this address."""
    if not is_header_safe(token := token.strip().removeprefix("Bearer ")):
        raise BadInput("token: must be printable ASCII characters.")
    if token in (home.token(), *auth_secrets()):
        raise BadInput(f"token: {_NEVER_SENT}")
    check_hub_token_destination("token", token, url)
    return token


def save_token(home: Home, url: str, token: str | None) -> None:
    """Save a token for this one address, in a file that only this user can read. None deletes it."""
    file = home.endpoint_folder(url) / "token"
    if token is None:
        file.unlink(missing_ok=True)
        return
    token = check_token(home, url, token)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)  # An old one may be open to others.
    file.touch(mode=0o600)
    file.write_text(token)
