"""The runner's end of a child process that holds a model or a tokenizer."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollboard.backend.errors import RollboardError
from rollboard.backend.runner.executor import child_environment

_IDLE_SECONDS = 300


class Assistant:
    """Started by its first question, and ended when idle to give its memory back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: subprocess.Popen[str] | None = None
        self._busy = threading.Lock()
        self._asked_at = 0.0

    def ask(self, **request: Any) -> Any:
        with self._busy:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            questions, answers, line = self._process.stdin, self._process.stdout, ""
            assert questions is not None and answers is not None
            with suppress(OSError, ValueError):
                print(json.dumps(request), file=questions, flush=True)
                line = answers.readline()
            self._asked_at = time.monotonic()
        answer = json.loads(line) if line else {"error": "its process ended; memory may have run out"}
        if "error" in answer:
            raise RollboardError(f"{request['source']} could not be used: {answer['error'][:500]}")
        return answer["result"]

    def close_if_idle(self) -> None:
        if time.monotonic() - self._asked_at > _IDLE_SECONDS and self._busy.acquire(blocking=False):
            self.close()
            self._busy.release()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _start(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "rollboard.backend.jobs.assistant"],
            cwd=self._folder,
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
