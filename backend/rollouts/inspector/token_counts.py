"""Counting a prompt's tokens without keeping a page waiting."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait

from rollboard.backend.core.episodes import Message
from rollboard.backend.rollouts.inspector.model_worker import Assistant

_PATIENCE_SECONDS = 0.5
_REMEMBERED = 64


class TokenCounts:
    def __init__(self, assistant: Assistant) -> None:
        self._assistant, self._worker = assistant, ThreadPoolExecutor(1, "token-count")
        self._counts: dict[str, Future[int]] = {}
        self._lock = threading.Lock()

    def count(self, source: str, messages: list[Message]) -> int | None:
        """None while the tokenizer loads: ask again."""
        key = json.dumps([source, messages])
        with self._lock:
            if key not in self._counts:
                self._counts[key] = self._worker.submit(self._assistant.ask, source=source, messages=messages)
            counting = self._counts[key]
            if len(self._counts) > _REMEMBERED:
                del self._counts[next(iter(self._counts))]
        return counting.result() if wait([counting], _PATIENCE_SECONDS).done else None

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
