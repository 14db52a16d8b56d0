"""Fetching what an OpenEnv server says about itself over HTTP.

These routes keep no state, so no episode is played through them.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import httpx
from pydantic import JsonValue, TypeAdapter

from rollboard.backend.core.episodes import JsonObject, require_storable
from rollboard.backend.core.urls import http_url
from rollboard.backend.envs.environment import OutOfTime
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.schemas.endpoints import Description

MAX_DOCUMENT_BYTES = 2**20
WAKE_SECONDS = 12.0
_ROUTE_SECONDS = 5.0
_WAKING = (502, 503, 504)  # A proxy's answers while the server behind it starts.
_JSON: TypeAdapter[JsonValue] = TypeAdapter(JsonValue)


@dataclass(frozen=True)
class _Response:
    status: int | None  # None if there was no answer.
    document: JsonValue = None

    @property
    def fields(self) -> JsonObject:
        return self.document if isinstance(self.document, dict) else {}


def fetch_description(endpoint: Endpoint) -> Description:
    """Fetch the server's health, schemas, metadata and splits, waiting a while if it is starting.

    What cannot be fetched is left empty. So are the tools, which only a session can list.
    """
    base = http_url(endpoint.url)
    description = Description(url=base)
    with httpx.Client(base_url=base, headers=endpoint.headers, trust_env=not endpoint.is_local) as http:

        def get(path: str) -> _Response:
            # Retried, or one dropped connection would cost a task its schema.
            for _ in range(4):
                answer = _get(http, endpoint, path)
                if answer.status not in (None, 429, 500, *_WAKING):
                    break
            return answer

        wake_by = min(time.monotonic() + WAKE_SECONDS, endpoint.deadline)
        while (health := _get(http, endpoint, "/health")).status in _WAKING and time.monotonic() < wake_by:
            time.sleep(0.5)
        if health.status is None and (health := _get(http, endpoint, "/health")).status is None:
            return description
        description.health = str(health.fields.get("status", f"HTTP {health.status}"))[:100]
        description.schemas = {k: each for k, each in get("/schema").fields.items() if isinstance(each, dict)}
        description.metadata = get("/metadata").fields
        match _get(http, endpoint, "/list_environments").document:
            case [str(name), *_]:
                splits = _get(http, endpoint, f"/{quote(name, safe='')}/splits").document
                for split in splits if isinstance(splits, list) else []:
                    description.splits.append(str(split.get("name") if isinstance(split, dict) else split))
    return description


def _get(http: httpx.Client, endpoint: Endpoint, path: str) -> _Response:
    body, give_up_at = b"", time.monotonic() + _ROUTE_SECONDS
    try:
        with http.stream("GET", path, timeout=min(_ROUTE_SECONDS, endpoint.seconds_to_wait())) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_DOCUMENT_BYTES or time.monotonic() > give_up_at:
                    return _Response(response.status_code)
    except (httpx.HTTPError, httpx.InvalidURL, OutOfTime):
        return _Response(None)
    with suppress(ValueError):
        if response.is_success:
            document = _JSON.validate_json(endpoint.hide_token(body.decode()))
            return _Response(response.status_code, require_storable({"": document})[""])
    return _Response(response.status_code)
