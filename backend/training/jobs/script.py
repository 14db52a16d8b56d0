"""A job that runs a user's script, and passes on what it prints and reports."""

import hashlib
import shlex
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import as_number
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.envs.plugins.scripts import build_script_command
from rollboard.backend.integrations.attach.outbox import read_complete_lines
from rollboard.backend.integrations.attach.run_log import SCRIPT_EVENTS
from rollboard.backend.integrations.attach.stopping import StopRequest
from rollboard.backend.integrations.importers import console, names
from rollboard.backend.integrations.importers.trainer_names import name_columns
from rollboard.backend.schemas.events import ExternalEvent, FinishEvent, ScriptOrder
from rollboard.backend.schemas.group_filter import MAX_STEP
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.script_process import ScriptProcess, open_script

_POLL_SECONDS = 0.2


def run_script(order: ScriptOrder, folder: RunFolder, reporter: Reporter) -> FinishEvent:
    """Run the order's script to its end, and return the event that says how it ended.

    Its output goes to the run's log, without secrets. Its events, from Rollboard's callback, become the
    job's.
    """
    home = Home(order.home)
    try:
        command = build_script_command(home, order.script)
        content = (home.tasks / order.script.task).read_bytes()
        reporter.provenance(
            {"command": shlex.join(command), "task_file_hash": hashlib.sha256(content).hexdigest()[:16]}
        )
        reporter.provenance({"output_folder": str(folder.output)})
        reporter.progress("training", "The script is running")
        return _ScriptJob(folder, order.attempt, reporter).run(command)
    except BadInput as error:
        return FinishEvent(status="failed", error=str(error))
    except OSError as error:
        return FinishEvent(status="failed", error=f"The script could not be run: {error}")


class _ScriptJob:
    def __init__(self, folder: RunFolder, attempt: int, reporter: Reporter) -> None:
        self._folder, self._reporter = folder, reporter
        self._events, self._offset = folder.script_events(attempt), 0
        self._is_stop_requested = False
        self._reported_finish: FinishEvent | None = None

    def run(self, command: list[str]) -> FinishEvent:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        variables = {SCRIPT_EVENTS: str(self._events)}
        with open_script(command, self._folder.output, variables, self._read_output) as script:
            code = self._wait(script)
        self._relay_events()
        return self._finish_event(script, code)

    def _on_sigterm(self, *_: object) -> None:
        self._is_stop_requested = True

    def _wait(self, script: ScriptProcess) -> int:
        """Wait for the script's exit code, passing its events on meanwhile.

        On a stop, a script that listens for the request is asked to end, and any other gets SIGTERM.
        """
        stop, is_stop_sent = StopRequest(self._events), False
        while True:
            with suppress(subprocess.TimeoutExpired):
                return script.process.wait(_POLL_SECONDS)
            self._relay_events()
            if self._is_stop_requested and not is_stop_sent:
                is_stop_sent = True
                if stop.has_listener:
                    stop.request()
                else:
                    script.signal(signal.SIGTERM)

    def _finish_event(self, script: ScriptProcess, code: int) -> FinishEvent:
        if self._is_stop_requested:
            return FinishEvent(status="stopped")
        if code == 0:
            return self._reported_finish or FinishEvent(status="succeeded")
        return FinishEvent(status="failed", error=script.describe_exit("The script"))

    def _relay_events(self) -> None:
        while self._events.exists() and (lines := read_complete_lines(self._events, self._offset)):
            self._offset += sum(map(len, lines))
            for reported in map(ExternalEvent.read, lines):
                if reported is None:
                    self._reporter.provenance({"damaged_events": True})
                elif isinstance(reported.event, FinishEvent):
                    self._reported_finish = reported.event  # The script may go on, and then fail.
                else:
                    self._reporter.write(reported.event)

    def _read_output(self, lines: Iterator[str]) -> None:
        """If the script reports no events, make curves from the metrics that it prints."""
        step = 0
        for row in console.parse_console(lines, is_strict=False):
            values = _printed_metrics(row)
            if values and not self._events.exists():
                step = _printed_step(row) or step + any(not name.startswith("eval_") for name in values)
                with suppress(OSError):
                    self._reporter.metrics(step, values)


def _printed_metrics(row: Row) -> dict[str, float]:
    step_column = names.find_column(names.STEP_NAMES, row.cells)
    numbers = {
        metric: as_number(row.cells[name])
        for name, metric in name_columns(row.cells).items()
        if name != step_column and not names.is_bookkeeping(name)
    }
    is_summary = "runtime" in numbers
    return {name: value for name, value in numbers.items() if value is not None and not is_summary}


def _printed_step(row: Row) -> int | None:
    columns = (names.find_column(names.STEP_NAMES, row.cells) or "", console.BAR_AFTER, console.BAR_BEFORE)
    steps = (as_number(row.cells.get(name)) for name in columns)
    return next((int(each) for each in steps if each is not None and 0 < each <= MAX_STEP), None)
