"""Rollboard's own secrets, which no job, endpoint or export may get."""

import hmac
import os

_SECRETS = ("ROLLBOARD_TOKEN", "ROLLBOARD_PASSWORD", "ROLLBOARD_OIDC_CLIENT_SECRET")


def is_own_variable(name: str) -> bool:
    return name in _SECRETS or name.startswith("ROLLBOARD_OIDC_")


def own_secrets() -> list[str]:
    return [value for name in _SECRETS if (value := os.environ.get(name, "").strip())]


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not is_own_variable(name)}


def job_token(runner_token: str, run_id: str) -> str:
    """What a job gets instead: it can only add events to its own run. Derived, so none is stored."""
    message = f"events of {run_id}".encode(errors="replace")
    return hmac.new(runner_token.encode(), message, "sha256").hexdigest()
