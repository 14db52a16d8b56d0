"""A question as an environment: one answer ends it, and the task's graders score that."""

from pydantic import BaseModel, ConfigDict

from rollboard.backend.core.episodes import JsonObject, Message
from rollboard.backend.envs.environment import StepResult


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str


class Question(BaseModel):
    prompt: str | list[Message] = ""


class StepCount(BaseModel):
    step_count: int = 0


class QuestionSimulator:
    """Asks the `prompt` that it is reset with, and takes one answer."""

    action_type = Answer
    observation_type = Question

    def __init__(self) -> None:
        self._state = StepCount()

    def reset(self, arguments: JsonObject) -> StepResult:
        self._state = StepCount()
        return StepResult(Question.model_validate(arguments).model_dump())

    def step(self, action: Answer) -> StepResult:
        self._state.step_count += 1
        return StepResult({}, done=True)

    def state(self) -> BaseModel:
        return self._state
