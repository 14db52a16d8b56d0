"""Addresses and tokens of runners and environment servers."""

import ipaddress
from urllib.parse import urlsplit, urlunsplit

from rollboard.backend.errors import BadInput

_WEBSOCKET_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def websocket_url(endpoint: str) -> str:
    """The `/ws` address of an OpenEnv server. Errors never repeat the URL: it may hold a secret."""
    expected = "expected an address such as http://127.0.0.1:8000"
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        usable = parts.scheme in _WEBSOCKET_SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(expected) from None
    if not usable or any(character.isspace() for character in endpoint):
        raise ValueError(expected)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "must hold no password, query or fragment, because specs are stored; "
            "name an environment variable in endpoint_token_variable instead"
        )
    path = parts.path.rstrip("/").removesuffix("/ws") + "/ws"
    return urlunsplit((_WEBSOCKET_SCHEMES[parts.scheme], parts.netloc, path, "", ""))


def local_url(host: str, port: int) -> str:
    """Where a server that listens on `host` is reached from its own machine."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def require_loopback(host: str | None) -> None:
    if not is_loopback(host):
        raise BadInput(
            "The dashboard has no login and can start jobs, so it listens only on 127.0.0.1. "
            "Reach it from another machine through a tunnel: ssh -L 8501:127.0.0.1:8501 HOST"
        )


def fits_a_header(token: str) -> bool:
    """Whether it can be sent as a bearer token."""
    return bool(token) and token.isascii() and token.isprintable()
