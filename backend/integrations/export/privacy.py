"""Keep secrets, addresses and local paths out of what is made to be shared."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import WITHHELD, Redact, find_hub_tokens, make_redactor
from rollboard.backend.core.urls import http_url
from rollboard.backend.rollouts.sessions.access import load_token

_LOCATIONS = [
    r"\b[a-z][a-z0-9+]{1,15}://[^\s\"'<>]*[^\s\"'<>.,;:)]",
    r"\b(?:localhost|(?:\d{1,3}\.){3}\d{1,3})\b(?::\d+)?",
    r"\[[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+\]:\d+",
    r"\b[a-z][\w-]{0,62}(?:\.[\w-]{1,63}){0,8}\.[a-z]{2,20}:\d{2,5}\b",
    r"(?<![\w<>/.)\]])(?:~|/[\w.@+-]+)(?:/[\w.@+-]+)+",
]
_PATH_KEY = re.compile(r"_(path|file|dir)$")


def redactor_for(spec: AnySpec, home: Home) -> Redact:
    """Return a function that redacts every secret that this run's job may have met."""
    secrets: list[str | None] = [home.token(), *find_hub_tokens()]
    if isinstance(spec, RunSpec):
        variables = (
            spec.endpoint_token_variable,
            spec.evaluation.api_key_variable,
            spec.judge.api_key_variable,
        )
        secrets += [os.environ.get(name, "").strip() for name in variables if name]
        secrets.append(spec.server and load_token(home, spec.server))
    return make_redactor(secrets)


def censor_for(spec: RunSpec, home: Home, base: str) -> Redact:
    """Return a function that redacts secrets, and withholds URLs, hosts and local paths too.

    It is for text that a server, a task or an error wrote. It cannot tell a public URL from a private one.
    """
    redact = redactor_for(spec, home)
    # These may hold spaces, which end any other path.
    folders = [each for each in (str(home.path), base) if Path(each).is_absolute()]
    known = [rf"{re.escape(each)}(?:/[\w.@+-]+)*" for each in folders]
    hosts = []
    if spec.server is not None:
        hosts = [rf"(?<!\w){re.escape(urlsplit(http_url(spec.server)).hostname or '')}(?!\w)(?::\d+)?"]
    locations = re.compile("|".join([*known, *_LOCATIONS, *hosts]), re.IGNORECASE)
    return lambda text: locations.sub(WITHHELD, redact(text))


def strip_paths(config: Any) -> Any:
    """Return a JSON config without the keys in which libraries note where it was loaded from."""
    if not isinstance(config, dict):
        return config
    return {
        key: strip_paths(value)
        for key, value in config.items()
        if not (isinstance(value, str) and _PATH_KEY.search(key))
    }
