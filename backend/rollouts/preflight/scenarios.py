"""Finding the reset argument that selects a server's scenarios. No schema describes those, so it is tried."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from pydantic import JsonValue

from rollboard.backend.config.definition import TaskDefinition, compared_fields
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.envs.environment import EnvironmentFailure, Refusal, StepResult
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.rollouts.sessions.description import run_in_session
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.action_schema import parse_schema
from rollboard.backend.schemas.endpoints import Choice, Description

MAX_SCENARIOS = 12
_MAX_NAMES = 5
_MAX_VALUES = 24
_SHARE_OF_TIME = 0.25
_SELECTOR = re.compile(r"(?:current_|active_)?((task|scenario|level|difficulty)(_(id|name|type|level))?)")
_LIST = re.compile(r"(?:available_|all_|supported_)?(task|scenario|level|difficult)(?:s|ies|_ids|_names)")
_VALUE = re.compile(r"\w[\w.-]{0,63}")
_LEVELS = ("easy", "medium", "hard")
_USUAL_NAMES = ("task_id", "scenario_id")

Value = str | int


class Start(NamedTuple):
    """What a reset gave."""

    observation: JsonObject
    state: JsonObject

    def values_of(self, name: str) -> list[JsonValue]:
        return [value for key, value in _fields([*self]) if key.removeprefix("current_") == name]

    @property
    def fingerprint(self) -> str:
        names = compared_fields(TaskDefinition(), self.observation)
        return json.dumps({name: self.observation[name] for name in names}, sort_keys=True)


def read_start(pool: Pool, scenario: Scenario) -> Start:
    """Reset a new session and read its state, which a server need not have."""

    def read(session: OpenEnvSession, first: StepResult) -> Start:
        with suppress(Refusal):
            return Start(first.observation, session.state())
        return Start(first.observation, {})

    return run_in_session(pool, scenario, read)


def choose_scenarios(pool: Pool, description: Description, first: Scenario, start: Start) -> list[Choice]:
    """Return the scenarios of the first reset argument that is seen to select two or more."""
    stop_at = (1 - _SHARE_OF_TIME) * pool.endpoint.seconds_left
    with suppress(EnvironmentFailure):
        is_steady = read_start(pool, first).fingerprint == start.fingerprint
        for name, values in islice(_candidates(description, start).items(), _MAX_NAMES):
            search = _Search(pool, first, name, is_steady, stop_at)
            if len(working := search.try_values(values)) > 1:
                scenarios: list[JsonValue] = [{"name": str(each), "reset": {name: each}} for each in working]
                reason = (
                    f"Resetting with {name} gave a different scenario for {', '.join(map(str, working))}."
                )
                return [
                    Choice(topic="Scenarios", settings={"definition.scenarios": scenarios}, reason=reason)
                ]
    return []


class _Search(NamedTuple):
    pool: Pool
    first: Scenario
    name: str
    is_steady: bool  # Whether a reset repeats its observation, so that a difference means something.
    stop_at: float

    def try_values(self, values: list[Value]) -> list[Value]:
        """Return the values that work. A refusal's message often lists more, and those are tried too."""
        waiting, working = list(dict.fromkeys(values)), dict[str, Value]()
        nonsense = 987 if isinstance(waiting[0], int) else "no_such_value"
        ignored = self._reset(nonsense, waiting)
        for value in islice(waiting, _MAX_VALUES):
            if self.pool.endpoint.seconds_left < self.stop_at or len(working) == MAX_SCENARIOS:
                break
            if (start := self._reset(value, waiting)) is None:
                continue
            echoed = start.values_of(self.name)
            # A server may repeat whatever it is given, and fall back on its default scenario.
            trusts_echo = bool(echoed) and (ignored is None or nonsense not in ignored.values_of(self.name))
            if trusts_echo and value in echoed and (ignored is None or self.is_steady):
                working.setdefault(repr(value), value)
            elif not trusts_echo and self.is_steady:
                working.setdefault(start.fingerprint.replace(json.dumps(value), ""), value)
        return list(working.values())

    def _reset(self, value: Value, waiting: list[Value]) -> Start | None:
        try:
            return read_start(
                self.pool, self.first.model_copy(update={"reset_arguments": {self.name: value}})
            )
        except Refusal as refusal:
            message = str(refusal).partition(str(value))[2]
            named = re.findall(r"""['"]([\w.-]{1,64})['"]""", message)
            listed = re.search(
                r"(?:one of|choose from|available|valid)[\w ]{0,20}?:? ([\w., -]+)", message, re.I
            )
            named = named or (re.findall(r"[\w-]+", listed[1]) if listed and "," in listed[1] else [])
            waiting += [each for each in dict.fromkeys(named) if each not in waiting]
            return None


def _candidates(description: Description, start: Start) -> dict[str, list[Value]]:
    """Return the names that might select a scenario, the likeliest first, each with values to try."""
    found: dict[str, list[Value]] = {}

    def add(name: str, values: list[JsonValue]) -> None:
        usable = [each for each in values if isinstance(each, Value) and not isinstance(each, bool)]
        if usable := [each for each in usable if _VALUE.fullmatch(str(each))]:
            found.setdefault(name, []).extend(usable)

    said = list(_fields([*start, description.metadata]))
    for key, value in said:
        if selector := _SELECTOR.fullmatch(key):
            add(selector[1], _neighbours(value))
    for kind in ("observation", "state"):
        for key, field in parse_schema(description.schemas.get(kind, {})).properties.items():
            if selector := _SELECTOR.fullmatch(key):
                add(selector[1], field.choices or field.suggestions)
    for key, value in said:
        if (plural := _LIST.fullmatch(key)) and isinstance(value, list | dict):
            stem = plural[1].replace("difficult", "difficulty")
            for name in [each for each in found if each.startswith(stem)] or [f"{stem}_id", stem]:
                add(name, [_identify(each) for each in value])
    for name in _USUAL_NAMES:
        if name not in found and any(key.startswith(name.removesuffix("_id")) for key, _ in said):
            add(name, [1, 2, 3, 4, *_LEVELS])
    return dict(sorted(found.items(), key=lambda item: not item[0].endswith("_id")))


def _fields(objects: list[JsonObject]) -> Iterator[tuple[str, JsonValue]]:
    """Yield the objects' fields, and those one level down."""
    for name, value in (item for each in objects for item in each.items()):
        yield name, value
        yield from value.items() if isinstance(value, dict) else ()


def _identify(listed: JsonValue) -> JsonValue:
    if not isinstance(listed, dict):
        return listed
    return next((listed[key] for key in ("task_id", "scenario_id", "id", "name") if key in listed), None)


def _neighbours(value: JsonValue) -> list[JsonValue]:
    """Return a value with the others of its series: 1 gives 2 and 3, and task_easy gives task_hard."""
    if type(value) is int:
        return [value, *range(1, 9), 0]
    if not isinstance(value, str):
        return []
    others = [value.replace(level, each) for level in _LEVELS if level in value for each in _LEVELS]
    if number := re.fullmatch(r"(\D*)(\d{1,3})(\D*)", value):
        others += [f"{number[1]}{each:0{len(number[2])}}{number[3]}" for each in range(1, 7)]
    return [value, *others]
