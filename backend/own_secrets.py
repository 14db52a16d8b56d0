"""Rollboard's own secrets, which no job, endpoint or export may get."""

import os

_SECRETS = ("ROLLBOARD_TOKEN", "ROLLBOARD_PASSWORD", "ROLLBOARD_OIDC_CLIENT_SECRET")


def is_own_variable(name: str) -> bool:
    return name in _SECRETS or name.startswith("ROLLBOARD_OIDC_")


def own_secrets() -> list[str]:
    return [value for name in _SECRETS if (value := os.environ.get(name, "").strip())]
