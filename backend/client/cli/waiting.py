"""Following a run to its end with a progress bar."""

import time
from itertools import takewhile

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import console, note, printable
from rollboard.backend.core.errors import RunnerUnreachable
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.queue import Queue
from rollboard.backend.schemas.runs import Run

_POLL_SECONDS = 0.3
_LINE_EVERY_SECONDS = 15
_RECONNECT_SECONDS = 120


def wait_for(run: Run) -> Run:
    """Show a run's progress until it has finished, and return it.

    It waits out a restart of the runner. If no runner is up, this process supervises the run itself.
    """
    last_response = time.monotonic()
    with _ProgressDisplay() as display:
        while not run.is_finished:
            try:
                with connect() as client:
                    while not (run := client.run(run.id)).is_finished:
                        last_response = time.monotonic()
                        display.show(
                            run, _describe_wait(client.queue(), run) if run.status == "queued" else ""
                        )
                        time.sleep(_POLL_SECONDS)
            except RunnerUnreachable:
                if time.monotonic() - last_response > _RECONNECT_SECONDS:
                    raise
                time.sleep(1)
            except KeyboardInterrupt:
                note(f"The run goes on. Next: rollboard show {run.id} --wait, or rollboard stop {run.id}")
                raise
    return run


def _describe_wait(queue: Queue, run: Run) -> str:
    ahead = [*queue.running, *takewhile(lambda each: each.id != run.id, queue.waiting)]
    more = f" and {len(ahead) - 1} more" if len(ahead) > 1 else ""
    return queue.problem or (f"behind {ahead[0].name}{more}" if ahead else "")


class _ProgressDisplay:
    """A progress bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        terminal = console(stderr=True)
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(24),
            text,
            console=terminal,
            transient=True,
            disable=not terminal.is_terminal,
        )
        self._task = self._bar.add_task("", total=None)
        self._last_line = ("", 0.0)

    def __enter__(self) -> "_ProgressDisplay":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, run: Run, wait: str) -> None:
        progress = run.progress if run.status == "running" else None
        stage: str = progress.phase if progress else run.status
        parts = [stage, progress.detail, formatting.time_left(progress)] if progress else [stage, wait]
        if run.status == "paused" and run.outages:
            parts.append(formatting.describe_outage(run.outages[-1]))
        line = " · ".join(filter(None, parts))
        share = formatting.share_done(progress)
        self._bar.update(self._task, description=printable(line), total=100, completed=min(99.9, 100 * share))
        last_stage, last_time = self._last_line
        if self._bar.disable and (stage != last_stage or time.monotonic() - last_time > _LINE_EVERY_SECONDS):
            self._last_line = (stage, time.monotonic())
            note(line)
