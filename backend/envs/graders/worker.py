"""The grading process: it reads one request a line from stdin, and writes one verdict a line, as JSON.

It exits when its parent's pipe closes, or when a request runs past a time limit.
"""

import json
import logging
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from rollboard.backend.envs.graders import math, regex, schemas

_WALL_SECONDS = 120
_MEMORY_BYTES = 2 * 2**30
_TIMER_SIGNALS = (signal.SIGPROF, signal.SIGALRM)
_GRADERS: dict[str, Callable[..., bool]] = {
    "math": math.compare,
    "regex": regex.compare,
    "json_schema": schemas.compare,
}


@cache
def _load_grader(name: str) -> Callable[..., bool]:
    """Return the grader, warmed up: loading sympy takes seconds, which must not count against a reply."""
    if name == "math":
        math.compare(r"\frac{1}{2}", "0.5")
    return _GRADERS[name]


def _grade(name: str, cpu_seconds: float, arguments: list[str | None]) -> bool | str:
    """Return the verdict, or the text of the error that prevented one."""
    signal.alarm(_WALL_SECONDS)
    try:
        grader = _load_grader(name)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        return grader(*arguments)
    except ModuleNotFoundError as error:
        return f"{error.name} is missing. Install Rollboard with its train extra"
    except Exception as error:  # noqa: BLE001
        return (str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}")[:500]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)


def main() -> None:
    # With no handler these signals end the process, even within C code that Python cannot interrupt.
    for each in (*_TIMER_SIGNALS, signal.SIGPIPE):
        signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TIMER_SIGNALS)
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    logging.disable(logging.WARNING)  # math-verify warns that its own time-outs are off.
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(_grade(*json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
