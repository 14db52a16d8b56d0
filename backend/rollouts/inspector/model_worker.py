"""The runner's handle on the child process that holds the inspector's model or tokenizer."""

import json
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rollboard.backend.core.episodes import JsonObject, Message
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import Worker, WorkerExited

_IDLE_SECONDS = 300
_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 30  # A page that polls must get to show the failure first.
_CACHE_SIZE = 64


class ModelWorker:
    """A child process that samples replies and counts tokens.

    It is started by the first request, and stopped when idle to give its memory back.
    """

    def __init__(self, folder: Path) -> None:
        self._worker = Worker(
            "rollboard.backend.training.jobs.model_worker", cwd=folder, stderr=subprocess.DEVNULL
        )

    def ask(self, **request: Any) -> Any:
        """Send a request and return its result. Raises `RollboardError` if the process fails."""
        try:
            answer = self._worker.ask(request)
        except WorkerExited:
            answer = {"error": "its process ended; memory may have run out"}
        if "error" in answer:
            raise RollboardError(f"{request['source']} could not be used: {answer['error'][:500]}")
        return answer["result"]

    def close_if_idle(self) -> None:
        self._worker.stop_if_idle(_IDLE_SECONDS)

    def close(self) -> None:
        self._worker.stop()


class TokenCounter:
    """Counts prompts' tokens in the background, and caches the latest counts."""

    def __init__(self, model_worker: ModelWorker) -> None:
        self._model, self._worker = model_worker, ThreadPoolExecutor(1, "token-count")
        self._counts: dict[str, Future[int]] = {}
        self._lock, self._failed_at = threading.Lock(), 0.0

    def count(self, source: str, messages: list[Message], arguments: JsonObject) -> int | None:
        """Return the prompt's length in tokens, or None while the tokenizer loads: ask again then."""
        key = json.dumps([source, messages, arguments])
        with self._lock:
            if key not in self._counts or self._is_old_failure(self._counts[key]):
                self._counts[key] = self._worker.submit(self._ask, source, messages, arguments)
            counting = self._counts[key]
            if len(self._counts) > _CACHE_SIZE:
                del self._counts[next(iter(self._counts))]
        return counting.result() if wait([counting], _WAIT_SECONDS).done else None

    def _ask(self, source: str, messages: list[Message], arguments: JsonObject) -> int:
        try:
            return int(self._model.ask(source=source, messages=messages, arguments=arguments))
        except RollboardError:
            self._failed_at = time.monotonic()
            raise

    def _is_old_failure(self, counting: Future[int]) -> bool:
        is_failed = counting.done() and counting.exception() is not None
        return is_failed and time.monotonic() >= self._failed_at + _RETRY_SECONDS

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
