"""The parent's side of the grading process, which all threads share.

Grading runs in a process because a thread cannot be stopped in the middle of a calculation or a match.
"""

import atexit
import signal

from rollboard.backend.core.processes import Worker, WorkerExited

CPU_SECONDS = 5.0  # For one reply. Processor time, so that a busy machine gives the same verdicts.

# In its own session, so that a signal which asks a job to finish its step does not end the grading.
_WORKER = Worker("rollboard.backend.envs.graders.worker", start_new_session=True)
atexit.register(_WORKER.stop)


def run_grader(grader: str, *arguments: str | None) -> bool:
    """Return the named grader's verdict from the worker process. Raises Ungradable on any failure."""
    try:
        verdict = _WORKER.ask([grader, CPU_SECONDS, arguments])  # A bool, or an error's text.
    except OSError as error:
        verdict = f"it could not be started: {error}"
    except WorkerExited as ending:
        is_out_of_time = -ending.status in (signal.SIGPROF, signal.SIGALRM)
        verdict = f"it ran past its limit of {CPU_SECONDS:g} s" if is_out_of_time else str(ending)
    if isinstance(verdict, bool):
        return verdict
    from rollboard.backend.envs.task import Ungradable  # Late, to keep it out of the worker.

    raise Ungradable(f"The {grader} grader gave no verdict: {verdict}.")
