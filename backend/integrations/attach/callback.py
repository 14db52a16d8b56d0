"""One line that makes a transformers or TRL trainer report to Rollboard."""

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
    """Each call of `train` is a run. `url` and `token` default as for `rollboard.init`."""

    def __init__(self, name: str | None = None, *, url: str | None = None, token: str | None = None) -> None:
        self._name, self._url, self._token = name, url, token
        self._run = RunLog()  # Silent until it has begun, and for good on other ranks.
        self._trainer: Any = None
        self._last_reported: object = None
        self._stop: StopRequest | None = None
        self._began = time.monotonic(), 0

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        with self._run.guarded("this run"):
            if not state.is_world_process_zero:
                return
            self._run.finish("stopped", "Training began again before this run had ended.")
            self._run, self._trainer = RunLog(), _calling_trainer()
            self._began, self._last_reported = (time.monotonic(), state.global_step), self._newest_reward()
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
        with self._run.guarded("replies"):
            self._report_replies(state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run.guarded("replies"):
            self._report_replies(state.global_step)
        with self._run.guarded("progress"):
            since, first = self._began
            pace = (time.monotonic() - since) / max(1, state.global_step - first)
            self._run.progress(
                state.global_step, state.max_steps, pace * (state.max_steps - state.global_step)
            )
            if self._stop is not None and self._stop.is_made:
                control.should_training_stop = control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        with self._run.guarded("metrics"):
            # TRL turns a NaN into None. The closing summary's means belong to no step.
            if logs and "train_runtime" not in logs:
                values = {name: math.nan if value is None else value for name, value in logs.items()}
                self._run.log(values, state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run.guarded("replies"):
            self._last_reported = self._newest_reward()  # TRL keeps an evaluation's in the same place.

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._run.finish()
        self._trainer = None  # Or its model could not be freed.
        if self._stop is not None:
            with suppress(OSError):
                self._stop.listen(False)
            self._stop = None

    def _batch(self) -> Any:
        """GRPOTrainer keeps its newest batch, from all ranks, whether or not it logs completions."""
        return getattr(self._trainer, "_logs", None) or getattr(self._trainer, "_textual_logs", None)

    def _newest_reward(self) -> object:
        """Each batch makes new objects, so identity tells a new one from one that is trained on again."""
        batch = self._batch()
        return next((each[-1] for each in batch["rewards"].values() if each), None) if batch else None

    def _report_replies(self, step: int) -> None:
        if (newest := self._newest_reward()) is self._last_reported:
            return
        self._last_reported, batch = newest, self._batch()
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


def _calling_trainer() -> Any:
    """transformers does not hand a callback its trainer, so it is found on the stack."""
    frame = inspect.currentframe()
    while frame is not None and not hasattr(frame.f_locals.get("self"), "callback_handler"):
        frame = frame.f_back
    return frame and frame.f_locals["self"]
