"""The parent process of every job: `python -m rollboard.backend.training.jobs.watchdog RUN_ID`.

Every executor starts this, never the job itself. It runs the job as its child, turns a SIGTERM or the run's
stop-request file into a SIGTERM for the job, and kills whatever processes the job leaves behind. Then it
writes down how the job exited, which the supervisor shows if the job reported no result. The job's output
passes through it, into a log of capped size.

It is small, so it outlives a job that runs out of memory, and it needs no runner to be up.
"""

import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.processes import (
    format_exit_status,
    job_marker,
    kill_job_processes,
    module_command,
)
from rollboard.backend.training.jobs.capped_log import append_to_log, copy_to_log
from rollboard.backend.training.jobs.reporter import EVENTS_URL, JOB_TOKEN, forward_events

# Set by the local executor only: the inherited lock file, to which the job's process id is written.
LOCK_DESCRIPTOR = "ROLLBOARD_LOCK_DESCRIPTOR"
_POLL_SECONDS = 0.1
_RESERVE_BYTES = 4 * 2**20  # Freed on a failure, so that it can be reported on a full disk.
_GRACE_SECONDS = 2.0  # Ray kills 3 s after its SIGTERM.
_LAST_OUTPUT_SECONDS = 2.0  # A process that escaped the kill may hold the job's output open.
_PR_SET_CHILD_SUBREAPER = 36
_STUCK = (
    "Your code ran past its time limit and could not be interrupted, so the job was ended. "
    "The end of its log shows where each thread was."
)


class _Watchdog:
    def __init__(self, folder: RunFolder, attempt: int) -> None:
        self._folder, self._attempt = folder, attempt
        self._lock = os.environ.get(LOCK_DESCRIPTOR)
        self._is_stop_requested, self._deadline = False, math.inf

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans stay within reach.
        with suppress(OSError):
            self._folder.reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        kills = deque([_oom_kill_count()], maxlen=50)
        job = self._start_job()
        copier = threading.Thread(target=copy_to_log, args=(job.stdout, self._folder.log), daemon=True)
        copier.start()
        try:
            code = self._wait(job, kills)
        finally:
            kill_job_processes(self._folder)
            self._folder.reserve.unlink(missing_ok=True)
        copier.join(_LAST_OUTPUT_SECONDS)
        with suppress(OSError):
            self._record_exit(_describe_exit(code, _oom_kill_count() > kills[0]))
        return 128 - code if code < 0 else code

    def _record_exit(self, cause: str) -> None:
        """Write down why the job ended. One that was stuck has left its threads' stacks in that file."""
        file = self._folder.exit_reason(self._attempt)
        if stacks := file.exists() and file.read_bytes():
            append_to_log(self._folder.log, stacks)
        file.write_text(_STUCK if stacks else cause)

    def _on_sigterm(self, *_: object) -> None:
        self._is_stop_requested = True
        if self._lock is None:
            self._deadline = time.monotonic() + _GRACE_SECONDS

    def _start_job(self) -> subprocess.Popen[bytes]:
        withheld = (LOCK_DESCRIPTOR, EVENTS_URL, JOB_TOKEN)
        variables = {name: value for name, value in os.environ.items() if name not in withheld}
        job = subprocess.Popen(
            module_command("rollboard.backend.training.jobs", self._folder.path, unbuffered=True),
            cwd=self._folder.path,
            env=variables | job_marker(self._folder),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if self._lock is not None:
            with suppress(OSError):
                os.write(int(self._lock), str(job.pid).encode())
        return job

    def _wait(self, job: subprocess.Popen[bytes], kills: deque[int]) -> int:
        """Wait for the job's exit code, passing a stop on meanwhile.

        `kills` is left with the system's out-of-memory kill counts of the last few seconds.
        """
        stop_file, is_stop_sent = self._folder.stop_request(self._attempt), False
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)  # Adopted orphans end here too.
            if pid == job.pid:
                job.returncode = os.waitstatus_to_exitcode(status)
                return job.returncode
            if not is_stop_sent and (self._is_stop_requested or stop_file.exists()):
                os.kill(job.pid, signal.SIGTERM)
                is_stop_sent = True
            if time.monotonic() > self._deadline:
                os.kill(job.pid, signal.SIGKILL)
            if not pid:
                kills.append(_oom_kill_count())
                time.sleep(_POLL_SECONDS)


def _oom_kill_count() -> int:
    """Return how many processes Linux has killed for want of memory, in any control group."""
    with suppress(OSError, IndexError, ValueError):
        return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])
    return 0


def _describe_exit(code: int, was_memory_short: bool) -> str:
    if code == -signal.SIGKILL and was_memory_short:
        return (
            "The machine ran out of memory, and the system killed the job. "
            "Lower compute.batch_tokens, choose a smaller model, or run fewer jobs at once."
        )
    if code == -signal.SIGKILL:
        return "The job was killed with SIGKILL: by a person, a scheduler or a memory limit."
    return f"The job ended with {format_exit_status(code)} and no result. Its log may say why."


def main(run_id: str) -> int:
    """Run the run's current attempt, unless it was started before, and return the job's exit code."""
    folder = Home(Path(os.environ["ROLLBOARD_HOME"])).run_folder(run_id)
    try:
        attempt = json.loads(folder.order.read_bytes())["attempt"]
        folder.events(attempt).touch(exist_ok=False)  # So that no attempt runs twice, whoever starts it.
    except FileNotFoundError:
        sys.exit(f"{folder.order} is not there. This machine must see the runner's shared folder.")
    except FileExistsError:
        sys.exit("This attempt has been started before.")
    os.chdir(folder.path)
    with forward_events(folder.events(attempt)):
        return _Watchdog(folder, attempt).run()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
