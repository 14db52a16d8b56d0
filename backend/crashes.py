"""A crash in a user's code, as text that is safe to store."""

import traceback
from pathlib import Path

from rollboard.backend.redaction import without_secrets

# A call of `sys.exit` in a user's function must not end the job.
USER_ERRORS = (Exception, SystemExit)
_MAX_CHARACTERS = 1500
_OUR_FOLDER = str(Path(__file__).parent)


def crash_report(who: str, error: BaseException) -> str:
    """The cause, then the traceback without our own frames."""
    crash = traceback.TracebackException.from_exception(error)
    crash.stack[:] = [each for each in crash.stack if not each.filename.startswith((_OUR_FOLDER, "<frozen"))]
    cause = without_secrets(list(crash.format_exception_only())[-1]).strip()[:300]
    trace = without_secrets("".join(crash.format())).strip()
    if len(trace) > _MAX_CHARACTERS:
        trace = f"{trace[: _MAX_CHARACTERS // 2]}\n...\n{trace[-_MAX_CHARACTERS // 2 :]}"
    report = f"{who} raised {cause}" + (f"\n{trace}" if "\n" in trace else "")
    return report.encode(errors="replace").decode()
