"""Taking secrets out of text that is about to be stored or sent. It needs only the standard library."""

import hmac
import os
import re
from collections.abc import Callable, Iterable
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
_SHORTEST = 8

Redact = Callable[[str], str]

_SECRETS = ("ROLLBOARD_TOKEN", "ROLLBOARD_PASSWORD", "ROLLBOARD_OIDC_CLIENT_SECRET")

# HF_TOKEN, and its spellings in other tools: HUGGING_FACE_HUB_TOKEN, HUGGINGFACEHUB_API_TOKEN, HF_API_KEY.
_VARIABLE = re.compile(r"(HF|HUGGING_?FACE)(_?HUB)?(_API|_ACCESS|_AUTH|_READ|_WRITE)?_(TOKEN|KEY)")
_HOST = re.compile(r"([a-z0-9-]+\.)*(huggingface\.co|hf\.co|hf\.space|endpoints\.huggingface\.cloud)")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redactor(secrets: Iterable[str | None] = ()) -> Redact:
    """For these, this process's variables that are named like secrets, Hub tokens and logins in URLs."""
    known = {value: f"${name}" for name, value in os.environ.items() if is_secret_name(name)}
    known = {value: name for value, name in known.items() if len(value) >= _SHORTEST}
    known |= dict.fromkeys(filter(None, secrets), WITHHELD)
    longest_first = sorted(known, key=len, reverse=True)

    def redact(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, known[secret])
        return _LOGIN_IN_URL.sub(WITHHELD, HUB_TOKEN.sub(WITHHELD, text))

    return redact


def without_secrets(text: str) -> str:
    return redactor()(text)


def redacted(value: Any, redact: Redact) -> Any:
    """Every text in a JSON value."""
    if isinstance(value, dict):
        return {redact(str(name)): redacted(each, redact) for name, each in value.items()}
    if isinstance(value, list):
        return [redacted(each, redact) for each in value]
    return redact(value) if isinstance(value, str) else value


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


def hub_tokens() -> list[str]:
    """Those that this process could find. huggingface_hub is not asked: it may be absent, and is slow."""
    found = [value for name, value in os.environ.items() if _VARIABLE.fullmatch(name)]
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    saved = os.environ.get("HF_TOKEN_PATH") or f"{os.environ.get('HF_HOME', f'{cache}/huggingface')}/token"
    with suppress(OSError, ValueError, RuntimeError):
        found.append(Path(os.path.expandvars(saved)).expanduser().read_text())
    return [token for each in found if (token := each.strip())]


def is_hub_host(url: str) -> bool:
    parts = urlsplit(http_url(url))
    return parts.scheme == "https" and _HOST.fullmatch(parts.hostname or "") is not None


def keep_hub_token_home(field: str, token: str | None, url: str) -> None:
    """Refuses to let `token` go to `url` if it is a Hub token and that is not Hugging Face."""
    if token and not is_hub_host(url) and (HUB_TOKEN.search(token) or token in hub_tokens()):
        raise BadInput(
            f"{field}: this is a Hugging Face token, which is sent only to Hugging Face's own hosts, "
            "such as a Space, over https. Give this server a token of its own."
        )
