"""Parsing an OpenEnv server's frames into results and typed failures."""

import re
from collections.abc import Iterator
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, FiniteFloat, JsonValue, ValidationError

from rollboard.backend.core.episodes import JsonObject, require_storable
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    EnvironmentFailure,
    NotOpenEnv,
    Refusal,
    ServerFull,
    StepResult,
)

_MAX_MESSAGE_CHARACTERS = 2000
# pydantic's names for the rules that it also writes into a schema.
_SCHEMA_RULES = re.compile(
    r"(less|greater)_than(_equal)?|(string_)?too_(long|short)|(int|float|bool)_parsing|\w+_type|"
    r"enum|literal_error|missing|extra_forbidden|multiple_of"
)
# Error codes with which custom servers reject an action.
_REJECTIONS = re.compile(r"(INVALID|ILLEGAL|BAD|UNKNOWN)_(ACTION|MOVE)|REJECTED")
Model = TypeVar("Model", bound=BaseModel)


class _Frame(BaseModel):
    type: str
    data: JsonObject


class _ObservationData(BaseModel):
    observation: Annotated[JsonObject, AfterValidator(require_storable)]
    reward: FiniteFloat | None = None
    done: bool | None = False


class _ErrorData(BaseModel):
    code: str = "UNKNOWN"
    message: str = ""
    errors: list[JsonValue] | None = None
    max_sessions: int | None = None


def parse_frame(text: str, expected: str, action: JsonObject | None = None) -> JsonObject:
    """Return the data of a frame of the `expected` type.

    An error frame is raised as an `EnvironmentFailure`, and anything else as `NotOpenEnv`. Pass the `action`
    that was sent, so that a `Refusal` can say whether it is about that action.
    """
    frame = _validate(_Frame, text)
    if frame.type == "error":
        raise _to_failure(_validate(_ErrorData, frame.data), action)
    if frame.type != expected:
        raise NotOpenEnv(f"The server's answer is not an OpenEnv frame: its type is not {expected}.")
    return frame.data


def parse_step_result(data: JsonObject, seconds: float) -> StepResult:
    """Validate an observation frame's data. Raises `ConnectionTrouble` if a tool was unreachable."""
    parsed = _validate(_ObservationData, data)
    match parsed.observation:
        # The one kind of a tool's failure that its call cannot have caused.
        case {"tool_name": tool, "error": {"error_type": "transport_error", "message": text}}:
            message = f"The server could not reach its tool {tool}: {str(text).rstrip('.')}."
            raise ConnectionTrouble(message[:_MAX_MESSAGE_CHARACTERS])
    return StepResult(parsed.observation, parsed.reward, bool(parsed.done), seconds)


def _validate(model: type[Model], value: str | JsonObject) -> Model:
    try:
        return model.model_validate_json(value) if isinstance(value, str) else model.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = " ".join([*map(str, problem["loc"]), problem["msg"]])[:_MAX_MESSAGE_CHARACTERS]
        raise NotOpenEnv(f"The server's answer is not an OpenEnv frame: {cause}.") from None


def _to_failure(error: _ErrorData, action: JsonObject | None) -> EnvironmentFailure:
    problems = [each for each in error.errors or [] if isinstance(each, dict)]
    details = [
        f"{'.'.join(map(str, _location(each)))}: {str(each.get('msg')).removeprefix('Value error, ')}"
        for each in problems
    ]
    summary = None if any(error.message in each for each in details) else error.message
    text = "; ".join(filter(None, [summary, *details]))[:_MAX_MESSAGE_CHARACTERS]
    message = f"The server answered {error.code}: {text.rstrip('.')}."
    match error.code:
        case "CAPACITY_REACHED":
            return ServerFull(message, error.max_sessions)
        case "FACTORY_ERROR":
            return ConnectionTrouble(message)
        case "VALIDATION_ERROR" if action is not None:
            cites_schema = bool(problems) and all(
                _SCHEMA_RULES.fullmatch(str(each.get("type"))) for each in problems
            )
            return Refusal(
                message, error.code, all(_is_about(action, each) for each in problems), cites_schema
            )
        # A custom validator's refusal cannot be serialised, and that is all that the server reports of it.
        case "SESSION_ERROR" if action is not None and "serializ" in error.message.lower():
            return Refusal(f"A validator on the server refused the action. {message}", error.code, True)
    return Refusal(message, error.code, action is not None and bool(_REJECTIONS.search(error.code)))


def _location(problem: JsonObject) -> list[JsonValue]:
    location = problem.get("loc")
    return location if isinstance(location, list) else []


def _walk(value: JsonValue) -> Iterator[JsonValue]:
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _walk(inner)


def _is_about(action: JsonObject, problem: JsonObject) -> bool:
    """Return whether a pydantic error concerns the action, and not the observation that followed."""
    parts = list(_walk(action))
    if "input" in problem and problem["input"] not in parts:
        return False
    if problem.get("type") == "missing":
        return "input" in problem
    keys = [key for part in parts if isinstance(part, dict) for key in part]
    return not _location(problem) or any(each in keys for each in _location(problem))
