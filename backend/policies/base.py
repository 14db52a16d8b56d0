"""The policy interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rollboard.backend.episodes import JsonObject, Message, Reply


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    observation: JsonObject


class Policy(Protocol):
    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply a request, in order. Taking many at once lets a model share their work."""
        ...
