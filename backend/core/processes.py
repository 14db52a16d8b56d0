"""Starting one of Rollboard's modules as a process: to outlive its parent, or to answer its questions."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import psutil

from rollboard.backend.core.home import RunFolder
from rollboard.backend.core.secrets import child_environment

MARK = "ROLLBOARD_JOB"
_PATIENCE_SECONDS = 5.0


def module_command(module: str, *arguments: object, unbuffered: bool = False) -> list[str]:
    """With -P, a file in the working folder cannot stand in for a library."""
    options = ["-u", "-P"] if unbuffered else ["-P"]
    return [sys.executable, *options, "-m", module, *map(str, arguments)]


def start_detached(
    command: Sequence[str],
    folder: Path,
    log: BinaryIO,
    lock: TextIO,
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """It inherits the lock, so there is no moment at which it lives and looks dead."""
    return subprocess.Popen(
        command,
        cwd=folder,
        env={**child_environment(), **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        pass_fds=[lock.fileno()],
        start_new_session=True,
    )


def how_it_ended(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"


class EndedWithoutAnswer(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"its process ended with status {status}")
        self.status = status


class Worker:
    """A process that answers each line of JSON with another. A question starts it if it is not running."""

    def __init__(self, module: str, **popen_options: Any) -> None:
        self._module, self._popen_options = module, popen_options
        self._process: subprocess.Popen[bytes] | None = None
        self._busy = threading.Lock()
        self._answered_at = 0.0

    def ask(self, question: object) -> Any:
        """Raises OSError if it cannot be started, and EndedWithoutAnswer."""
        with self._busy:
            process, line = self._running(), b""
            assert process.stdin and process.stdout
            try:
                with suppress(OSError, ValueError):  # It has died, or another thread has stopped it.
                    process.stdin.write(json.dumps(question).encode() + b"\n")
                    process.stdin.flush()
                    line = process.stdout.readline()
            finally:
                if not line:  # Also on an interrupt, or the next caller would get this answer.
                    self.stop()
            self._answered_at = time.monotonic()
        if not line:
            raise EndedWithoutAnswer(process.wait())
        return json.loads(line)

    def stop_if_idle(self, seconds: float) -> None:
        if time.monotonic() - self._answered_at > seconds and self._busy.acquire(blocking=False):
            self.stop()
            self._busy.release()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                module_command(self._module),
                env=child_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                **self._popen_options,
            )
        return self._process


def mark_of(folder: RunFolder) -> dict[str, str]:
    """For a job's environment, which its descendants inherit."""
    return {MARK: str(folder.path.resolve())}


def processes_of(folder: RunFolder) -> set[psutil.Process]:
    """Without the caller itself."""
    mark, found = mark_of(folder)[MARK], set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found |= {process, *process.children(recursive=True)}
    return {each for each in found if each.pid != os.getpid() and _lives(each)}


def end_processes(folder: RunFolder) -> None:
    """In rounds, since one may start another as it is found."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (left := processes_of(folder)) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        while any(map(_lives, left)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _lives(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
