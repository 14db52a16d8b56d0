"""`rollboard doctor --train`: trying each training path in a child process, which may crash or hang."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from rollboard.backend.core.processes import format_exit_status, module_command
from rollboard.backend.core.secrets import child_environment, redact_secrets
from rollboard.backend.schemas.training_paths import PATHS, ROWS_FILE, PathResult
from rollboard.backend.server.host import visible_gpus

TIME_LIMIT_SECONDS = 280.0


def try_training_paths(seconds: float = TIME_LIMIT_SECONDS) -> list[PathResult]:
    """Return a result for every path. One that was not reached is "not tried"."""
    with tempfile.TemporaryDirectory(prefix="rollboard-") as name, tempfile.TemporaryFile() as log:
        (rows := Path(name, ROWS_FILE)).touch()
        child = subprocess.Popen(
            module_command("rollboard.backend.training.jobs.path_check", name, len(visible_gpus())),
            env=child_environment() | {"HF_HUB_OFFLINE": "1"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            ending = f"The process ended with {format_exit_status(child.wait(seconds))}."
            log.seek(0)
            ending += " " + log.read().decode(errors="replace").strip().rpartition("\n")[2][-300:]
        except subprocess.TimeoutExpired:
            ending = f"It had not finished when the {seconds:.0f} s for all paths were over."
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        found = [*map(PathResult.model_validate_json, rows.read_text("utf-8").splitlines())]
    if rest := PATHS[len(found) :]:
        found.append(PathResult(path=rest[0].name, status="failed", detail=ending))
        found += [PathResult(path=e.name, status="not tried", detail="It was not reached.") for e in rest[1:]]
    return [each.model_copy(update={"detail": redact_secrets(each.detail)}) for each in found]


def format_markdown(results: list[PathResult]) -> str:
    """Lay the results out as a table that reads well in a terminal and in a bug report."""
    rows = [["Path", "Result", "Sampling", "Gradient", "Update", "Note"]]
    for each in results:
        figures = ["" if gap is None else f"{gap:.1e}" for gap in (each.sampling, each.gradient, each.update)]
        rows.append([each.path, each.status, *figures, " ".join(each.detail.replace("|", "/").split())])
    widths = [max(len(row[column]) for row in rows) for column in range(5)] + [4]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
