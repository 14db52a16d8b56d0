"""Knowing a Hugging Face token, and the hosts that may be sent one."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.secrets import HUB_TOKEN
from rollboard.backend.core.urls import http_url

# HF_TOKEN, and its spellings in other tools: HUGGING_FACE_HUB_TOKEN, HUGGINGFACEHUB_API_TOKEN, HF_API_KEY.
_VARIABLE = re.compile(r"(HF|HUGGING_?FACE)(_?HUB)?(_API|_ACCESS|_AUTH|_READ|_WRITE)?_(TOKEN|KEY)")
_HOST = re.compile(r"([a-z0-9-]+\.)*(huggingface\.co|hf\.co|hf\.space|endpoints\.huggingface\.cloud)")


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
