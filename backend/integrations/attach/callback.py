"""The callback that makes a transformers or TRL trainer report to Rollboard."""

import inspect
import math
import time
from contextlib import suppress
from typing import Any

from rollboard.backend.integrations.attach.run_log import RunLog
from rollboard.backend.integrations.attach.stopping import StopRequest

try:
    from transformers import TrainerCallback
except ImportError:  # So that `from rollboard import *` works on a machine that only shows the dashboard.
    TrainerCallback = object


class RollboardCallback(TrainerCallback):  # type: ignore[misc]
    """Report a transformers or TRL trainer's progress, metrics and completions to Rollboard.

        GRPOTrainer(..., callbacks=[RollboardCallback("my run")]).train()

    Each call of `train` is one run, reported by the main process alone. `name` defaults to the trainer's
    `run_name`, and `url` and `token` default as for `rollboard.init`. Completions and their rewards are read
    from GRPOTrainer; other trainers report the rest.

    The callback never raises into training or waits for the network. In a single-process script that
    Rollboard launched, it also answers a stop by having the trainer save a checkpoint and end.
    """

    def __init__(self, name: str | None = None, *, url: str | None = None, token: str | None = None) -> None:
        self._name, self._url, self._token = name, url, token
        self._run = RunLog()  # It records nothing before `begin`, which other ranks never call.
        self._trainer: Any = None
        self._last_reported: object = None
        self._stop: StopRequest | None = None
        self._start = time.monotonic(), 0  # The time and the step at which training began.

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        with self._run.warn_on_error("this run"):
            if not state.is_world_process_zero:
                return
            self._run.finish("stopped", "Training began again before this run had ended.")
            self._run, self._trainer = RunLog(), _find_trainer()
            self._start, self._last_reported = (time.monotonic(), state.global_step), self._newest_reward()
            name = self._name or (args.run_name if args.run_name != args.output_dir else None)
            subject = type(self._trainer).__name__ if self._trainer is not None else "trainer"
            model_name = getattr(getattr(model, "config", None), "name_or_path", None)
            self._run.begin(subject, name, args.to_dict(), model_name, self._url, self._token)
            self._run.progress(state.global_step, state.max_steps)
            # Stopping one rank of several would leave the others waiting for it.
            if self._run.script_events is not None and args.world_size == 1:
                self._stop = StopRequest(self._run.script_events)
                self._stop.listen()

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run.warn_on_error("replies"):
            self._report_replies(state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run.warn_on_error("replies"):
            self._report_replies(state.global_step)
        with self._run.warn_on_error("progress"):
            since, first = self._start
            step_seconds = (time.monotonic() - since) / max(1, state.global_step - first)
            self._run.progress(
                state.global_step, state.max_steps, step_seconds * (state.max_steps - state.global_step)
            )
            if self._stop is not None and self._stop.is_requested:
                control.should_training_stop = control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        with self._run.warn_on_error("metrics"):
            # TRL turns a NaN into None. The closing summary's means belong to no step.
            if logs and "train_runtime" not in logs:
                values = {name: math.nan if value is None else value for name, value in logs.items()}
                self._run.log(values, state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run.warn_on_error("replies"):
            self._last_reported = self._newest_reward()  # Skip the evaluation's batch, also in `_logs`.

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._run.finish()
        self._trainer = None  # So that its model can be freed.
        if self._stop is not None:
            with suppress(OSError):
                self._stop.stop_listening()
            self._stop = None

    def _newest_batch(self) -> Any:
        """Return GRPOTrainer's newest batch from all ranks, kept even without `log_completions`."""
        return getattr(self._trainer, "_logs", None) or getattr(self._trainer, "_textual_logs", None)

    def _newest_reward(self) -> object:
        """Return the newest batch's last reward, as a marker for that batch.

        Each batch makes new objects, so identity tells a new batch from one that is trained on again.
        """
        batch = self._newest_batch()
        return next((each[-1] for each in batch["rewards"].values() if each), None) if batch else None

    def _report_replies(self, step: int) -> None:
        if (newest := self._newest_reward()) is self._last_reported:
            return
        self._last_reported, batch = newest, self._newest_batch()
        weights = dict(
            zip(self._trainer.reward_func_names, self._trainer.reward_weights.tolist(), strict=True)
        )
        self._run.log_replies(
            list(batch["prompt"]),
            list(batch["completion"]),
            {name: [weights[name] * each for each in values] for name, values in batch["rewards"].items()},
            step=step,
            advantages=list(batch.get("advantages", ())) or None,
            group_size=self._trainer.num_generations,
        )


def _find_trainer() -> Any:
    """Find the trainer on the call stack, since transformers does not pass it to a callback."""
    frame = inspect.currentframe()
    while frame is not None and not hasattr(frame.f_locals.get("self"), "callback_handler"):
        frame = frame.f_back
    return frame and frame.f_locals["self"]
