"""The runner's end of a child process that holds a model or a tokenizer."""

import subprocess
from pathlib import Path
from typing import Any

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import EndedWithoutAnswer, Worker

_IDLE_SECONDS = 300


class Assistant:
    """Started by its first question, and ended when idle to give its memory back."""

    def __init__(self, folder: Path) -> None:
        self._worker = Worker(
            "rollboard.backend.training.jobs.model_worker", cwd=folder, stderr=subprocess.DEVNULL
        )

    def ask(self, **request: Any) -> Any:
        try:
            answer = self._worker.ask(request)
        except EndedWithoutAnswer:
            answer = {"error": "its process ended; memory may have run out"}
        if "error" in answer:
            raise RollboardError(f"{request['source']} could not be used: {answer['error'][:500]}")
        return answer["result"]

    def close_if_idle(self) -> None:
        self._worker.stop_if_idle(_IDLE_SECONDS)

    def close(self) -> None:
        self._worker.stop()
