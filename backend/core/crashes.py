"""Formatting an exception from a user's code as text that is safe to store."""

import traceback
from pathlib import Path

from rollboard.backend.core.secrets import Redact, redact_secrets
from rollboard.backend.core.text import valid_utf8

# A call of `sys.exit` in a user's function must not end the job.
USER_ERRORS = (Exception, SystemExit)
_MAX_CAUSE_CHARACTERS = 300
_BACKEND_FOLDER = str(Path(__file__).parents[1])


def crash_report(
    who: str, error: BaseException, redact: Redact = redact_secrets, max_characters: int = 1500
) -> str:
    """Return "<who> raised <cause>", followed by the traceback without Rollboard's own frames.

    Secrets are redacted before anything is shortened, because a cut could split one and hide it from
    `redact`.
    """
    crash = traceback.TracebackException.from_exception(error)
    crash.stack[:] = [
        each for each in crash.stack if not each.filename.startswith((_BACKEND_FOLDER, "<frozen"))
    ]
    # A syntax error's place comes before its cause, indented. Notes come after it.
    cause = next(line for line in crash.format_exception_only() if not line.startswith(" "))
    trace = redact("".join(crash.format())).strip()
    if len(trace) > max_characters:
        # Without the errors that led to it, the user's own frames come first.
        trace = redact("".join(crash.format(chain=False))).strip()
    if len(trace) > max_characters:
        trace = f"{trace[: max_characters // 2]}\n...\n{trace[-max_characters // 2 :]}"
    report = f"{who} raised {redact(cause).strip()[:_MAX_CAUSE_CHARACTERS]}"
    if "\n" in trace:
        report += f"\n{trace}"
    return valid_utf8(report)
