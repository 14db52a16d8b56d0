"""The process that grades for all threads. Only a process can be stopped in the midst of a sum or a match."""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress

CPU_SECONDS = 5.0  # For one reply. Processor time, so that a busy machine gives the same verdicts.


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: list[object]) -> bool | str:
        """The verdict, or why there is none."""
        with self._lock:
            if self._process is not None and self._process.poll() is not None:
                self.stop()
            try:
                process = self._process = self._process or _start()
            except OSError as error:
                return f"it could not be started: {error}"
            line = b""
            try:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(request).encode() + b"\n")
                    process.stdin.flush()
                    line = process.stdout.readline()
            finally:
                if not line:  # Also on an interrupt, or the next caller would get this verdict.
                    self.stop()
        if line:
            verdict: bool | str = json.loads(line)
            return verdict
        if -process.returncode in (signal.SIGPROF, signal.SIGALRM):
            return f"it ran past its limit of {CPU_SECONDS:g} s"
        return f"its process ended with status {process.returncode}"

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()


def _start() -> "subprocess.Popen[bytes]":
    # In its own session, so that a signal which asks a job to finish its step does not end the grading.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rollboard.backend.graders.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


_WORKER = _Worker()
atexit.register(_WORKER.stop)


def judge(grader: str, *arguments: str | None) -> bool:
    """Raises Ungradable on any failure."""
    verdict = _WORKER.ask([grader, CPU_SECONDS, arguments])
    if isinstance(verdict, bool):
        return verdict
    from rollboard.backend.tasks.base import Ungradable  # Late, since the tasks import the graders.

    raise Ungradable(f"The {grader} grader gave no verdict: {verdict}.")
