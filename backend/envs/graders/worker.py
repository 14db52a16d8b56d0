"""Answers one line of JSON with another. It ends when its parent's pipe closes, or at a time limit."""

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
_TIMERS = (signal.SIGPROF, signal.SIGALRM)
_GRADERS: dict[str, Callable[..., bool]] = {
    "math": math.compare,
    "regex": regex.compare,
    "json_schema": schemas.compare,
}


@cache
def _warmed_up(name: str) -> Callable[..., bool]:
    """Loading sympy takes seconds, which must not count against the first reply."""
    if name == "math":
        math.compare(r"\frac{1}{2}", "0.5")
    return _GRADERS[name]


def _verdict(name: str, cpu_seconds: float, arguments: list[str | None]) -> bool | str:
    signal.alarm(_WALL_SECONDS)
    try:
        grader = _warmed_up(name)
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
    for each in (*_TIMERS, signal.SIGPIPE):
        signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TIMERS)
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    logging.disable(logging.WARNING)  # math-verify warns that its own time-outs are off.
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(_verdict(*json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
