"""Keeping secrets in: redacting text, hiding them from child processes, and guarding Hub tokens.

It needs only the standard library, because attached trainers import it.
"""

import hmac
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import http_url

WITHHELD = "[withheld]"
HUB_TOKEN = re.compile(r"\b(?:hf|api_org)_\w{20,}")
_SECRET_NAME = re.compile(r"TOKEN(?!S|IZ)|SECRET|PASSWORD|API_?KEY|ACCESS_KEY", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/@:]{1,200}:[^\s/@]{1,500}(?=@)")
_MIN_SECRET_CHARACTERS = 8

Redact = Callable[[str], str]

_AUTH_VARIABLES = ("ROLLBOARD_TOKEN", "ROLLBOARD_PASSWORD", "ROLLBOARD_OIDC_CLIENT_SECRET")

# HF_TOKEN, and its spellings in other tools: HUGGING_FACE_HUB_TOKEN, HUGGINGFACEHUB_API_TOKEN, HF_API_KEY.
_HUB_VARIABLE = re.compile(r"(HF|HUGGING_?FACE)(_?HUB)?(_API|_ACCESS|_AUTH|_READ|_WRITE)?_(TOKEN|KEY)")
_HUB_HOST = re.compile(r"([a-z0-9-]+\.)*(huggingface\.co|hf\.co|hf\.space|endpoints\.huggingface\.cloud)")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def known_secrets() -> dict[str, str]:
    """Map each secret that a job started from this process can read to the text that stands in for it."""
    return dict.fromkeys(filter(_is_long_enough, find_hub_tokens()), WITHHELD) | _named(child_environment())


def _named(variables: Mapping[str, str]) -> dict[str, str]:
    secrets = ((name, value) for name, value in variables.items() if is_secret_name(name))
    return {value: f"${name}" for name, value in secrets if _is_long_enough(value)}


def _is_long_enough(secret: str) -> bool:
    return len(secret) >= _MIN_SECRET_CHARACTERS


def replacer(stand_ins: Mapping[str, str]) -> Redact:
    """Return a function that replaces each of these secrets with its stand-in."""
    longest_first = sorted(stand_ins, key=len, reverse=True)

    def replace(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, stand_ins[secret])
        return text

    return replace


def make_redactor(secrets: Iterable[str | None] = ()) -> Redact:
    """Return a function that takes secrets out of text.

    It replaces the given `secrets`, the values of environment variables that are named like secrets, Hub
    tokens, and logins in URLs. The environment is read once, now.
    """
    # Only the login reads the password. Elsewhere the same text is chance, and a gap would give it away.
    variables = {name: value for name, value in os.environ.items() if name != "ROLLBOARD_PASSWORD"}
    replace = replacer(_named(variables) | dict.fromkeys(filter(None, secrets), WITHHELD))
    return lambda text: _LOGIN_IN_URL.sub(WITHHELD, HUB_TOKEN.sub(WITHHELD, replace(text)))


def redact_secrets(text: str) -> str:
    """Redact one text with the default `make_redactor()`."""
    return make_redactor()(text)


def redact_json(value: Any, redact: Redact) -> Any:
    """Apply `redact` to every string in a JSON value, keys included."""
    if isinstance(value, dict):
        return {redact(str(name)): redact_json(each, redact) for name, each in value.items()}
    if isinstance(value, list):
        return [redact_json(each, redact) for each in value]
    return redact(value) if isinstance(value, str) else value


def is_auth_variable(name: str) -> bool:
    """Return whether an environment variable holds Rollboard's token or one of its login settings."""
    return name in _AUTH_VARIABLES or name.startswith("ROLLBOARD_OIDC_")


def auth_secrets() -> list[str]:
    """Return whichever of Rollboard's token, password and OIDC client secret are in the environment."""
    return [value for name in _AUTH_VARIABLES if (value := os.environ.get(name, "").strip())]


def child_environment() -> dict[str, str]:
    """Return this process's environment without Rollboard's token and login settings."""
    return {name: value for name, value in os.environ.items() if not is_auth_variable(name)}


def job_token(runner_token: str, run_id: str) -> str:
    """Return the token that a job gets instead of the runner's. It can only add events to its own run.

    It is derived from the runner's token, so it is never stored.
    """
    message = f"events of {run_id}".encode(errors="replace")
    return hmac.new(runner_token.encode(), message, "sha256").hexdigest()


def find_hub_tokens() -> list[str]:
    """Return the Hugging Face tokens in this process's environment and in the saved token file.

    huggingface_hub is not asked: it may be absent, and is slow to import.
    """
    found = [value for name, value in os.environ.items() if _HUB_VARIABLE.fullmatch(name)]
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    saved = os.environ.get("HF_TOKEN_PATH") or f"{os.environ.get('HF_HOME', f'{cache}/huggingface')}/token"
    with suppress(OSError, ValueError, RuntimeError):
        found.append(Path(os.path.expandvars(saved)).expanduser().read_text())
    return [token for each in found if (token := each.strip())]


def _is_hub_host(url: str) -> bool:
    parts = urlsplit(http_url(url))
    return parts.scheme == "https" and _HUB_HOST.fullmatch(parts.hostname or "") is not None


def check_hub_token_destination(field: str, token: str | None, url: str) -> None:
    """Raise BadInput if `token` is a Hugging Face token and `url` is not one of Hugging Face's hosts."""
    if token and not _is_hub_host(url) and (HUB_TOKEN.search(token) or token in find_hub_tokens()):
        raise BadInput(
            f"{field}: this is a Hugging Face token, which is sent only to Hugging Face's own hosts, "
            "such as a Space, over https. Give this server a token of its own."
        )
