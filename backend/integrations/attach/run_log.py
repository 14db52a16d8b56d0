"""`rollboard.init` and `rollboard.log`: report a run from any training loop."""

import atexit
import json
import logging
import math
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TextIO

from rollboard.backend.core.external_values import as_line, as_number, as_text, flatten_items
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import is_secret_name, make_redactor, redact_json
from rollboard.backend.integrations.attach.outbox import Outbox, append_event
from rollboard.backend.integrations.attach.replies import played_episodes
from rollboard.backend.integrations.attach.sending import Sender, normalize_runner_url
from rollboard.backend.integrations.metric_names import metric_name, normalize

logger = logging.getLogger("rollboard")

SCRIPT_EVENTS = "ROLLBOARD_SCRIPT_EVENTS"  # Set for a script that Rollboard launched.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_LAST_STEP = 10**9
_MAX_SETTINGS, _MAX_METRICS = 500, 2000
_MAX_NESTING = 8
_EVENT_CHARACTERS = 2**20
_EXIT_SECONDS = 5.0

_current_run: list["RunLog"] = []  # At most one: the run that `init` began last.


def init(
    name: str | None = None,
    *,
    config: Mapping[str, Any] | None = None,
    model: str | None = None,
    url: str | None = None,
    token: str | None = None,
) -> "RunLog":
    """Begin a run that Rollboard shows but does not control, and return its `RunLog`.

        with rollboard.init("my run", config={"lr": 1e-5}) as run:
            run.log({"reward": 0.5}, step=1)

    `config` becomes the run's settings, without secrets. `url` and `token` default to ROLLBOARD_URL and
    ROLLBOARD_TOKEN, and else to the local runner. The runner need not be up: events wait on disk. In a
    distributed job only rank 0 reports, and the other ranks get a log that records nothing.

    End the run with `finish` or by leaving the `with` block. If the program exits first, the run is stored as
    stopped, or as failed after an uncaught exception.
    """
    rank = next((os.environ[each].strip() for each in _RANK_VARIABLES if os.environ.get(each)), "0")
    run = RunLog()
    if rank in ("0", "-1"):
        run.begin(Path(sys.argv[0]).name if sys.argv else "", name, config or {}, model, url, token)
    _current_run[:] = [run]
    return run


def log(metrics: Mapping[str, Any], step: int | None = None) -> None:
    """Log one step's metrics to the run that `init` began last, beginning one if there is none.

    See `RunLog.log`. It never raises, and never waits for the network.
    """
    (_current_run[0] if _current_run else init()).log(metrics, step)


class RunLog:
    """The handle through which a training loop reports one run. `rollboard.init` returns it.

    Users call `log`, `log_replies` and `finish`. None of them raises or waits for the network: each appends
    to a file, with secrets redacted, and a problem is logged once, as a warning.
    """

    def __init__(self) -> None:
        self._file: Path | None = None
        self._lock: TextIO | None = None
        self._sender: Sender | None = None
        self._pid, self._write_lock = os.getpid(), threading.Lock()
        self._redact = make_redactor()
        self._step, self._groups = 0, (-1, 0)  # `_groups`: the last step with replies, and its next group.
        self._is_finished = False
        self._warned: set[str] = set()

    def __enter__(self) -> "RunLog":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
        else:
            self._finish_with(error)

    def log(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Record one step's metrics. Without `step`, it is the one after the last.

        Nested dicts are flattened, common aliases such as `lr` take TRL's names, and values that are not
        numbers are left out.
        """
        with self.warn_on_error("metrics"):
            if self._file is not None:
                values = _standardize_names(metrics)
                if len(values) > _MAX_METRICS:
                    raise ValueError(f"a step may have at most {_MAX_METRICS:,}")
                self._step = _as_step(self._step + 1 if step is None else step)
                self.write({"type": "metrics", "step": self._step, "values": values})

    def log_replies(
        self,
        prompts: Sequence[Any],
        replies: Sequence[Any],
        rewards: Sequence[Any] | Mapping[str, Sequence[Any]],
        *,
        step: int,
        advantages: Sequence[Any] | None = None,
        successes: Sequence[Any] | None = None,
        group_size: int | None = None,
    ) -> None:
        """Record a batch of replies as training episodes.

        Each prompt and reply is text or a list of messages. `rewards` is one column, or a column for each
        reward function; a reply whose rewards are all None or NaN is unscored. Without `group_size`, the
        replies to one prompt are a group.
        """
        with self.warn_on_error("replies"):
            if self._file is None:
                return
            named = rewards if isinstance(rewards, Mapping) else {"total": rewards}
            played = played_episodes(prompts, replies, named, advantages, group_size, successes=successes)
            first = self._groups[1] if self._groups[0] == (step := _as_step(step)) else 0
            for each in played:
                each["group"] += first
            self._groups = step, max((each["group"] + 1 for each in played), default=first)
            event = {"type": "episodes", "split": "train", "policy": "training", "step": step}
            for chunk in _chunk_episodes(played):
                self.write(event | {"episodes": chunk})

    def finish(
        self, status: Literal["succeeded", "failed", "stopped"] = "succeeded", error: str | None = None
    ) -> None:
        """End the run with a status.

        Only the first call counts. Later metrics, such as a last evaluation's, are still stored.
        """
        with self.warn_on_error("the end"):
            if status not in ("succeeded", "failed", "stopped"):
                raise ValueError("its status must be succeeded, failed or stopped")
            if not self._is_finished:
                self._is_finished = True
                self.write({"type": "finish", "status": status, "error": error and as_text(error)[:2000]})

    def begin(
        self,
        task: str,
        name: str | None,
        config: Mapping[str, Any],
        model: str | None,
        url: str | None,
        token: str | None,
    ) -> None:
        """Start recording: to the launched script's events file if it is free, else to a new outbox."""
        with self.warn_on_error("this run"):
            self._redact = make_redactor([token])
            if self._claim_script():
                return
            home, url = Home.from_environment(), url or os.environ.get("ROLLBOARD_URL")
            url = normalize_runner_url(url) if url else None
            spec = {
                "source": "attached",
                "task": _to_label(task) or "trainer",
                "name": _to_label(name or "") or None,
                "model": _to_label(model or ""),
                "settings": _to_settings(config),
            }
            outbox, self._lock = Outbox.create(home.outbox, redact_json(spec, self._redact), url)
            self._file = outbox.events
            self.progress(0, 0)
            atexit.register(self._close)
            if url is not None:
                self._sender = Sender(outbox, url, (token or home.token()).strip())

    @property
    def script_events(self) -> Path | None:
        """The events file, if this log reports for a script that Rollboard launched."""
        return self._file if self._lock is None else None

    def progress(self, done: int, total: int, seconds_left: float | None = None) -> None:
        detail = f"Step {done} of {total}" if total else "It is running, and has not said for how many steps"
        counts = {"done": done, "total": total, "seconds_left": seconds_left}
        self.write({"type": "progress", "progress": {"phase": "training", "detail": detail, **counts}})

    def write(self, event: dict[str, Any]) -> None:
        """Append a redacted event. Nothing is written before `begin`, or from a forked process."""
        if self._file is not None and os.getpid() == self._pid:
            with self._write_lock:
                append_event(self._file, redact_json(event, self._redact))

    @contextmanager
    def warn_on_error(self, what: str) -> Iterator[None]:
        """Turn an exception into a warning, which is logged once for each `what`."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - training must go on whatever happens here.
            if what not in self._warned:
                self._warned.add(what)
                cause = self._redact(f"{type(error).__name__}: {error}")
                logger.warning("Rollboard could not record %s, and training goes on. %s", what, cause)

    def _claim_script(self) -> bool:
        """Claim the events file of the script that Rollboard launched, and return whether that worked.

        The first run in a script is the script's own. A later one is attached as a separate run.
        """
        with suppress(KeyError, FileExistsError):
            (file := Path(os.environ[SCRIPT_EVENTS])).touch(exist_ok=False)
            self._file = file
        return self._file is not None

    def _finish_with(self, error: BaseException | None) -> None:
        if error is None:
            self.finish("stopped", "The program ended without saying that its run had finished.")
        elif isinstance(error, KeyboardInterrupt):
            self.finish("stopped", "It was interrupted.")
        else:
            self.finish("failed", f"{type(error).__name__}: {error}")

    def _close(self) -> None:
        if os.getpid() != self._pid or self._lock is None:
            return
        self._finish_with(getattr(sys, "last_value", None))
        self._lock.close()
        self._file = None
        if self._sender is not None:
            self._sender.close(_EXIT_SECONDS)


def _as_step(step: Any) -> int:
    if not 0 <= int(step) <= _LAST_STEP:
        raise ValueError(f"a step must be from 0 to {_LAST_STEP:,}")
    return int(step)


def _to_label(text: object) -> str:
    return as_line(text)[:200]


def _standardize_names(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric metrics under TRL's names.

    If two stand for one metric, the one that already has TRL's name gets it, and the other keeps its own.
    """
    values: dict[str, float] = {}
    flat = flatten_items(metrics, _MAX_NESTING)
    for name, value in sorted(flat, key=lambda each: normalize(each[0]) != metric_name(each[0])):
        if (number := as_number(value)) is not None and normalize(name):
            values[normalize(name) if metric_name(name) in values else metric_name(name)] = number
    return values


def _to_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for name, value in flatten_items(config, _MAX_NESTING):
        is_number = type(value) in (bool, int, float) and abs(value) < 2**63 and math.isfinite(value)
        if value is not None and _to_label(name) and (is_number or not is_secret_name(name)):
            settings[_to_label(name)] = value if is_number else as_text(value)[:2000]
    return dict(list(settings.items())[:_MAX_SETTINGS])


def _chunk_episodes(played: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Split episodes into chunks that stay well within the size limit of a request."""
    chunk, size = [], 0
    for each in played:
        chunk.append(each)
        if (size := size + len(json.dumps(each))) > _EVENT_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
