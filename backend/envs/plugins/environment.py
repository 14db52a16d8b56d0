"""A user's Python environment, as a simulator for the loopback server."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.data.simulator import Answer, StepCount
from rollboard.backend.envs.environment import EnvironmentFailure, InvalidAction, StepResult
from rollboard.backend.envs.plugins.calling import awaited
from rollboard.backend.envs.plugins.declarations import Step


class _Said(BaseModel):
    text: str
    success: bool = False


class UserSimulator:
    """An environment from the tasks folder."""

    action_type = Answer
    observation_type = _Said

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create, self._state = create, StepCount()
        self._environment: Any = None

    def reset(self, arguments: JsonObject) -> StepResult:
        self.close()
        with _reporting():
            self._environment, self._state = self._create(), StepCount()
            text = awaited(self._environment.reset(arguments["seed"]))
            if not isinstance(text, str):
                raise TypeError(f"reset must return text, and returned {type(text).__name__}")
            return StepResult(_Said(text=text).model_dump())

    def step(self, action: Answer) -> StepResult:
        self._state.step_count += 1
        with _reporting():
            step = awaited(self._environment.step(action.text))
            if not isinstance(step, Step):
                raise TypeError(f"step must return a rollboard.Step, and returned {type(step).__name__}")
            if not math.isfinite(step.reward):
                raise ValueError(f"a step's reward must be finite, and is {step.reward}")
            said = _Said(text=step.observation, success=bool(step.success))
            return StepResult(said.model_dump(), float(step.reward), bool(step.done))

    def state(self) -> BaseModel:
        return self._state

    def close(self) -> None:
        environment, self._environment = self._environment, None
        if hasattr(environment, "close"):
            with _reporting():
                awaited(environment.close())


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except InvalidAction:
        raise
    except USER_ERRORS as error:
        raise EnvironmentFailure(crash_report("The environment", error)) from None
