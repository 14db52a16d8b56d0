"""The trainer's hooks, narrowed to the three that a job needs."""

from typing import Any, Protocol

from transformers import TrainerCallback, TrainerControl, TrainerState


class StepListener(Protocol):
    def should_stop(self) -> bool: ...

    def on_step(self, step: int, metrics: dict[str, float]) -> None: ...

    def on_checkpoint(self, step: int) -> None: ...


class StepCallback(TrainerCallback):  # type: ignore[misc]
    def __init__(self, listener: StepListener) -> None:
        self._listener = listener

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._stop_if_asked(control)

    def on_log(
        self, args: Any, state: TrainerState, control: TrainerControl, logs: dict[str, Any], **_: Any
    ) -> None:
        if "step_time" not in logs:  # The closing summary repeats the last step's number.
            return
        # TRL turns a NaN into None.
        metrics = {name: float("nan" if value is None else value) for name, value in logs.items()}
        self._listener.on_step(state.global_step, metrics)
        self._stop_if_asked(control)

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._listener.on_checkpoint(state.global_step)

    def _stop_if_asked(self, control: TrainerControl) -> None:
        if self._listener.should_stop():
            control.should_training_stop = control.should_save = True
