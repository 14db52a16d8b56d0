"""Reading the login settings and the allowed host names from environment variables."""

import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import Authority, is_loopback, parse_authority

_MIN_PASSWORD_LENGTH = 8
_USER = re.compile(r"sub:\S+|[^@\s*]*@[^@\s*]+")
_LOGIN_HINT = "Set ROLLBOARD_PASSWORD, or ROLLBOARD_OIDC_ISSUER for single sign-on"


@dataclass(frozen=True)
class OidcSettings:
    """Single sign-on through an OpenID Connect provider. `users` lists who may sign in."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    users: tuple[str, ...]


@dataclass(frozen=True)
class LoginSettings:
    """The ways to sign in to the dashboard. At least one is set."""

    password: str | None = field(repr=False)
    oidc: OidcSettings | None


def load_allowed_hosts() -> list[Authority]:
    """Return the further names, from ROLLBOARD_ALLOWED_HOSTS, under which the server may be reached."""
    found = []
    for entry in _read_list("ROLLBOARD_ALLOWED_HOSTS"):
        if (parsed := parse_authority(entry)) is None:
            raise BadInput(
                "ROLLBOARD_ALLOWED_HOSTS: give names with commas between them, such as "
                "board.example.org,gpu7:8443. They take no scheme, path or wildcard."
            )
        found.append(parsed)
    return found


def load_login_settings(host: str | None) -> LoginSettings | None:
    """Return the login settings for a dashboard that will listen on `host`, or None if there is no login.

    Raises BadInput if they are incomplete, or if other machines could reach a dashboard without a login.
    """
    password, oidc = _load_password(), _load_oidc()
    allows_remote_hosts = not all(is_loopback(each.name) for each in load_allowed_hosts())
    if password or oidc:
        return LoginSettings(password, oidc)
    if not is_loopback(host):
        raise BadInput(
            "The dashboard can start jobs, so without a login it listens only on 127.0.0.1. "
            f"{_LOGIN_HINT}, or use a tunnel: ssh -L 8501:127.0.0.1:8501 HOST"
        )
    if allows_remote_hosts:
        raise BadInput(
            "ROLLBOARD_ALLOWED_HOSTS opens the dashboard to other machines, and it can start jobs, "
            f"so it needs a login. {_LOGIN_HINT}."
        )
    return None


def _load_password() -> str | None:
    if "ROLLBOARD_PASSWORD" not in os.environ:
        return None
    password = os.environ["ROLLBOARD_PASSWORD"].strip()
    # An empty one is refused too: a secret that failed to load must not turn the login off.
    if len(password) < _MIN_PASSWORD_LENGTH or not password.isprintable():
        raise BadInput(f"ROLLBOARD_PASSWORD must be one line of at least {_MIN_PASSWORD_LENGTH} characters.")
    return password


def _load_oidc() -> OidcSettings | None:
    if not any(name.startswith("ROLLBOARD_OIDC_") for name in os.environ):
        return None
    issuer = _require_oidc_variable("ISSUER", "the provider's URL")
    client_id = _require_oidc_variable("CLIENT_ID", "the client's id")
    if not is_safe_provider_url(issuer):
        raise BadInput("ROLLBOARD_OIDC_ISSUER must be an https URL, such as https://id.example.org.")
    users = _read_list("ROLLBOARD_OIDC_USERS")
    if not users or not all(map(_USER.fullmatch, users)):
        raise BadInput(
            "ROLLBOARD_OIDC_USERS must list who may sign in, with commas between them: "
            "ada@example.org, a whole domain as @example.org, or the provider's id as sub:ID."
        )
    if find_spec("authlib") is None:
        raise BadInput(
            'Single sign-on needs the oidc extra: pip install ".[oidc]" in a checkout, '
            'or pip install "rollboard[oidc] @ URL".'
        )
    secret = os.environ.get("ROLLBOARD_OIDC_CLIENT_SECRET", "").strip() or None
    return OidcSettings(issuer, client_id, secret, tuple(users))


def is_safe_provider_url(url: str) -> bool:
    """Return whether an identity provider's URL is https, or http on this machine."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    found = parse_authority(parts.netloc)
    return bool(found and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(found.name))))


def _require_oidc_variable(name: str, meaning: str) -> str:
    if not (value := os.environ.get(f"ROLLBOARD_OIDC_{name}", "").strip()):
        raise BadInput(f"Single sign-on is partly set up. Set ROLLBOARD_OIDC_{name} to {meaning}.")
    return value


def _read_list(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()
