"""Parsing and normalising the addresses of runners and environment servers."""

import hashlib
import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

LOGIN_PATH = "/login"
USER_HEADER = "rollboard-user"  # Tells the pages who is signed in.
_HTTP_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_SPACE_PAGE = re.compile(
    r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/spaces/([\w.-]+/[\w.-]+)(?:/[^?#\s]*)?", re.I | re.A
)
# A host with a port or a dot, or localhost.
_BARE_ADDRESS = re.compile(r"([^/\s]+:\d+|[\w-]+(\.[\w-]+)+|localhost)([/?#]|$)")
_AUTHORITY = re.compile(r"(?:([\w.-]{1,253})|\[([0-9a-f:.]{2,45})\])(?::(\d{1,5}))?", re.ASCII)


class Authority(NamedTuple):
    """The host name and optional port of an address."""

    name: str
    port: int | None


def parse_authority(text: str) -> Authority | None:
    """Parse HOST or HOST:PORT, as a Host header holds it. Return None for anything else."""
    if (found := _AUTHORITY.fullmatch(text.lower())) is None:
        return None
    return Authority((found[1] or found[2]).removesuffix("."), int(found[3]) if found[3] else None)


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def is_address(text: str) -> bool:
    """Return whether the text is meant as a URL, and not as a task's name or a file."""
    return "://" in text or _BARE_ADDRESS.match(text) is not None


def http_url(endpoint: str) -> str:
    """Normalise an address as a user gave it into a server's base HTTP URL.

    It takes a bare host, a websocket URL or a Hugging Face Space's page too. Raises ValueError with a message
    that never repeats the address, which may hold a secret.
    """
    expected = "expected an address such as http://127.0.0.1:8000"
    if page := _SPACE_PAGE.fullmatch(endpoint):
        return f"https://{re.sub(r'[^a-z0-9]', '-', page[1].lower())}.hf.space"
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        is_space = (parts.hostname or "").endswith(".hf.space")
        scheme = _HTTP_SCHEMES.get(parts.scheme or ("https" if is_space or parts.port == 443 else "http"))
        usable = scheme and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError(expected) from None
    if not usable or " " in endpoint or not endpoint.isprintable():
        raise ValueError(expected)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "must hold no password, query or fragment, because specs are stored; "
            "name an environment variable in endpoint_token_variable instead"
        )
    path = parts.path.rstrip("/").removesuffix("/ws")
    if is_space and path in ("/web", "/docs"):  # The pages that a browser shows.
        path = ""
    return f"{scheme}://{parts.netloc.lower()}{path}"


def websocket_url(endpoint: str) -> str:
    """Return an OpenEnv server's websocket URL, from any address that `http_url` takes."""
    return f"ws{http_url(endpoint).removeprefix('http')}/ws"


def server_key(endpoint: str) -> str:
    """Return a short hash that is the same for every way of writing one server's address."""
    parts = urlsplit(http_url(endpoint))
    host = "127.0.0.1" if parts.hostname in ("localhost", "0.0.0.0") else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return hashlib.sha256(f"{parts.scheme} {host} {port} {parts.path}".encode()).hexdigest()[:16]


def local_url(host: str, port: int) -> str:
    """Return the URL at which a server that listens on `host` is reached from its own machine."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_header_safe(token: str) -> bool:
    """Return whether the token can be sent in an HTTP header as a bearer token."""
    return bool(token) and token.isascii() and token.isprintable()
