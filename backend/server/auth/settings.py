"""The login and the server's names, as environment variables give them."""

import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import Authority, authority, is_loopback

MIN_PASSWORD_CHARACTERS = 8
_USER = re.compile(r"sub:\S+|[^@\s*]*@[^@\s*]+")
_GIVE_A_LOGIN = "Set ROLLBOARD_PASSWORD, or ROLLBOARD_OIDC_ISSUER for single sign-on"


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    users: tuple[str, ...]


@dataclass(frozen=True)
class LoginSettings:
    password: str | None = field(repr=False)
    oidc: OidcSettings | None


def allowed_hosts() -> list[Authority]:
    found = []
    for entry in _listed("ROLLBOARD_ALLOWED_HOSTS"):
        if (parsed := authority(entry)) is None:
            raise BadInput(
                "ROLLBOARD_ALLOWED_HOSTS: give names with commas between them, such as "
                "board.example.org,gpu7:8443. They take no scheme, path or wildcard."
            )
        found.append(parsed)
    return found


def dashboard_login(host: str | None) -> LoginSettings | None:
    """For a dashboard that is to listen on `host`. It may go without one only if it is for this machine."""
    password, oidc = _password(), _oidc()
    is_for_others = not all(is_loopback(each.name) for each in allowed_hosts())
    if password or oidc:
        return LoginSettings(password, oidc)
    if not is_loopback(host):
        raise BadInput(
            "The dashboard can start jobs, so without a login it listens only on 127.0.0.1. "
            f"{_GIVE_A_LOGIN}, or use a tunnel: ssh -L 8501:127.0.0.1:8501 HOST"
        )
    if is_for_others:
        raise BadInput(
            "ROLLBOARD_ALLOWED_HOSTS opens the dashboard to other machines, and it can start jobs, "
            f"so it needs a login. {_GIVE_A_LOGIN}."
        )
    return None


def _password() -> str | None:
    password = os.environ.get("ROLLBOARD_PASSWORD")
    if password is None:
        return None
    # Empty too: a secret that failed to load must not turn the login off.
    if len(password.strip()) < MIN_PASSWORD_CHARACTERS or not password.strip().isprintable():
        raise BadInput(
            f"ROLLBOARD_PASSWORD must be one line of at least {MIN_PASSWORD_CHARACTERS} characters."
        )
    return password.strip()


def _oidc() -> OidcSettings | None:
    if not any(name.startswith("ROLLBOARD_OIDC_") for name in os.environ):
        return None
    issuer, client_id = _required("ISSUER", "the provider's URL"), _required("CLIENT_ID", "the client's id")
    if not is_safe_provider_url(issuer):
        raise BadInput("ROLLBOARD_OIDC_ISSUER must be an https URL, such as https://id.example.org.")
    users = _listed("ROLLBOARD_OIDC_USERS")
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
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    found = authority(parts.netloc)
    return bool(found and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(found.name))))


def _required(name: str, meaning: str) -> str:
    if not (value := os.environ.get(f"ROLLBOARD_OIDC_{name}", "").strip()):
        raise BadInput(f"Single sign-on is partly set up. Set ROLLBOARD_OIDC_{name} to {meaning}.")
    return value


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()
