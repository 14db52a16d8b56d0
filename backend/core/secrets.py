"""Taking secrets out of text that is about to be stored or sent. It needs only the standard library."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

WITHHELD = "[withheld]"
HUB_TOKEN = re.compile(r"\b(?:hf|api_org)_\w{20,}")
_SECRET_NAME = re.compile(r"TOKEN(?!S|IZ)|SECRET|PASSWORD|API_?KEY|ACCESS_KEY", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/@:]{1,200}:[^\s/@]{1,500}(?=@)")
_SHORTEST = 8

Redact = Callable[[str], str]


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
