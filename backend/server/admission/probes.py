"""Probes: short-lived child processes that answer a question which needs torch or a user's code.

Whatever a probe loads cannot harm the runner. `training.jobs.probe` is the other end.
"""

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollboard.backend.core.processes import format_exit_status, module_command
from rollboard.backend.core.secrets import child_environment

TIME_LIMIT_SECONDS = 180.0
PLAY_LIMIT_SECONDS = 600.0
_MAX_CONCURRENT = 4
_CACHE_SIZE = 256
_ERROR_TTL_SECONDS = 10.0


@dataclass(frozen=True)
class Answer:
    result: Any = None
    error: str | None = None
    timed_out: bool = False
    given_at: float = field(default_factory=time.monotonic)


class Probes:
    """Runs probes a few at a time, each within a time limit, and caches their answers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answers: dict[str, Future[Answer]] = {}
        self._lock, self._question_slots = threading.Lock(), threading.Semaphore(_MAX_CONCURRENT)
        self._play_slots = threading.Semaphore(_MAX_CONCURRENT)
        self._children: set[subprocess.Popen[str]] = set()
        self._is_closed = False

    def ask(
        self,
        subject: str,
        question: dict[str, Any],
        stamp: object = None,
        retry: bool = True,
        attachment: str = "",
    ) -> Future[Answer]:
        """Return the answer, cached until `stamp` changes. With `retry`, an old error is not reused.

        `attachment` is a part of the question that is too long to keep in the cache.
        """
        key = f"{json.dumps(question, sort_keys=True)} {stamp} {hash(attachment)}"
        with self._lock:
            known = self._answers.pop(key, None)
            if known is None or (retry and _is_old_error(known)):
                known, text = Future(), json.dumps(question | {"attachment": attachment})
                threading.Thread(target=self._work, args=(subject, text, known), daemon=True).start()
            self._answers[key] = known
            if len(self._answers) > _CACHE_SIZE:
                del self._answers[next(iter(self._answers))]
        return known

    def ask_uncached(self, subject: str, question: dict[str, Any]) -> Answer:
        """Ask and wait, without the cache. This is for play on a live environment."""
        if not self._play_slots.acquire(blocking=False):
            return Answer(
                error=f"{_MAX_CONCURRENT} forks or checks are under way. Try again when one has ended."
            )
        try:
            return self._answer(subject, json.dumps(question), PLAY_LIMIT_SECONDS)
        finally:
            self._play_slots.release()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in self._children:
                _kill(child)

    def _work(self, subject: str, question: str, answer: Future[Answer]) -> None:
        with self._question_slots:
            answer.set_result(self._answer(subject, question, TIME_LIMIT_SECONDS))

    def _answer(self, subject: str, question: str, seconds: float) -> Answer:
        try:
            with tempfile.TemporaryDirectory() as folder:
                return self._run(subject, question, Path(folder, "answer.json"), seconds)
        except (OSError, ValueError) as error:
            return Answer(error=f"{subject} could not be done: {error}.")

    def _run(self, subject: str, question: str, file: Path, seconds: float) -> Answer:
        with self._lock:
            if self._is_closed:
                return Answer(error="The runner is shutting down.")
            child = subprocess.Popen(
                module_command("rollboard.backend.training.jobs.probe", file),
                cwd=self._folder,
                env=child_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
            self._children.add(child)
        try:
            child.communicate(question, seconds)
        except subprocess.TimeoutExpired:
            return Answer(error=f"{subject} took more than {seconds:g} s, and was given up.", timed_out=True)
        finally:
            with self._lock:
                self._children.discard(child)
            _kill(child)
            child.wait()
        if not file.exists():
            return Answer(error=f"{subject} ended its process, with {format_exit_status(child.returncode)}.")
        return Answer(**json.loads(file.read_text(encoding="ascii")))


def _is_old_error(known: Future[Answer]) -> bool:
    if not known.done() or known.result().error is None:
        return False
    return time.monotonic() - known.result().given_at > _ERROR_TTL_SECONDS


def _kill(child: subprocess.Popen[str]) -> None:
    """Kill the probe, and whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
