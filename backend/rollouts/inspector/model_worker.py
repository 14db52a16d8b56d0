"""The runner's handle on the child process that holds the inspector's model or tokenizer."""

import json
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rollboard.backend.core.episodes import JsonObject, Message
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import Worker, WorkerExited

_IDLE_SECONDS = 300
_WAIT_SECONDS = 0.5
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
        self._lock = threading.Lock()

    def count(self, source: str, messages: list[Message], arguments: JsonObject) -> int | None:
        """Return the prompt's length in tokens, or None while the tokenizer loads: ask again then."""
        key = json.dumps([source, messages, arguments])
        with self._lock:
            if key not in self._counts:
                self._counts[key] = self._worker.submit(
                    self._model.ask, source=source, messages=messages, arguments=arguments
                )
            counting = self._counts[key]
            if len(self._counts) > _CACHE_SIZE:
                del self._counts[next(iter(self._counts))]
        if not wait([counting], _WAIT_SECONDS).done:
            return None
        if counting.exception():  # The next try may get the tokenizer.
            with self._lock:
                self._counts.pop(key, None)
        return counting.result()

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
