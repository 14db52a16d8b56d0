"""Serve an `EnvironmentTask`'s class as a simulator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.data.questions import Answer, StepCount
from rollboard.backend.envs.environment import EnvironmentFailure, InvalidAction, StepResult
from rollboard.backend.envs.plugins.calling import CodeThread, TimeLimit, await_if_needed, failure_report
from rollboard.backend.envs.plugins.declarations import Step
from rollboard.backend.envs.plugins.values import WrongValue, require_flag, require_number, require_text


class _Said(BaseModel):
    text: str
    success: bool = False


class UserSimulator:
    """An environment from the tasks folder."""

    action_type = Answer
    observation_type = _Said

    def __init__(self, create: Callable[[], Any], limit: TimeLimit) -> None:
        self._create, self._limit, self._state = create, limit, StepCount()
        self._environment: Any = None
        # The instance lives on a thread of its own, so that the server's is never stuck in it.
        self._thread: CodeThread | None = None

    def reset(self, arguments: JsonObject) -> StepResult:
        def start() -> object:
            self._environment = self._create()
            return self._environment.reset(arguments["seed"])

        self.close()
        self._thread, self._state = CodeThread(), StepCount()
        with _report_failures():
            text = require_text(self._call(start), "What reset returns")
            return StepResult(_Said(text=text).model_dump())

    def step(self, action: Answer) -> StepResult:
        self._state.step_count += 1
        with _report_failures():
            step = self._call(lambda: self._environment.step(action.text))
            if not isinstance(step, Step):
                raise WrongValue(f"step must return a rollboard.Step, and returned {type(step).__name__}")
            said = _Said(
                text=require_text(step.observation, "Step.observation"),
                success=require_flag(step.success, "Step.success"),
            )
            reward = require_number(step.reward, "Step.reward")
            return StepResult(said.model_dump(), reward, require_flag(step.done, "Step.done"))

    def state(self) -> BaseModel:
        return self._state

    def close(self) -> None:
        if (thread := self._thread) is None:
            return
        close = getattr(self._environment, "close", None)
        try:
            if close is not None and thread.has_timed_out:  # It runs if the late call ever ends.
                thread.submit(lambda: await_if_needed(close()))
            elif close is not None:
                with _report_failures():
                    self._call(close)
        finally:
            thread.close()
            self._thread = self._environment = None

    def _call(self, function: Callable[[], Any]) -> Any:
        return self._limit.start(function, self._thread)()


@contextmanager
def _report_failures() -> Iterator[None]:
    """Turn a crash, a hang or a wrong value in the user's environment into an EnvironmentFailure."""
    try:
        yield
    except InvalidAction:
        raise
    except WrongValue as error:
        raise EnvironmentFailure(f"{error}.") from None
    except USER_ERRORS as error:
        raise EnvironmentFailure(failure_report("The environment", error)) from None
