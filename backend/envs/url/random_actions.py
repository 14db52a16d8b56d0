"""Actions made with no model: legal ones at random, junk and empty ones."""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.task import NONSENSE
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.schemas.action_schema import ActionSchema

_JUNK_NUMBER = 987_654
_UNBOUNDED_SPAN = 9
_MAX_LENGTH = 64
_MAX_VALUES = 500


@dataclass(frozen=True)
class ActionWriter:
    space: ActionSpace
    listed: Sequence[JsonObject]  # The user's own, which replace those drawn from the schema.
    visible: Callable[[JsonObject], JsonObject]  # Words come from here, so a hidden answer is never drawn.

    def legal(self, observation: JsonObject, rng: random.Random) -> str:
        if self.listed:
            return _text(rng.choice(self.listed))
        words = re.findall(r"\w{1,20}", _text(list(self.visible(observation).values())))
        action = _Drawing(rng, words or ["hello"]).fields(self._kind(rng))
        return _text(action | rng.choice(self.space.offered(observation) or [{}]))

    def junk(self, observation: JsonObject, rng: random.Random) -> str:
        """Nonsense in every free field of a legal action. Where none is free, in every field."""
        action = json.loads(self.legal(observation, rng))
        spoilt = _replaced(action, self._kind_of(action), NONSENSE, _JUNK_NUMBER)
        return _text(spoilt if spoilt != action else dict.fromkeys(action or ["junk"], NONSENSE))

    def empty(self, observation: JsonObject, rng: random.Random) -> str:
        action = json.loads(self.legal(observation, rng))
        emptied = _replaced(action, self._kind_of(action), "", None)
        return _text(emptied if emptied != action else {})

    def _kind(self, rng: random.Random) -> ActionSchema:
        return rng.choice(list(self.space.kinds.values()))

    def _kind_of(self, action: JsonObject) -> ActionSchema:
        fitting = (kind for kind in self.space.kinds.values() if action.keys() <= kind.properties.keys())
        return next((kind for kind in fitting if _has_tags(action, kind)), ActionSchema())


def _text(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def _has_tags(action: JsonObject, kind: ActionSchema) -> bool:
    return all(
        action.get(name) in field.choices
        for name, field in kind.properties.items()
        if len(field.choices) == 1
    )


def _replaced(value: JsonValue, shape: ActionSchema, text: str, number: int | None) -> JsonValue:
    if shape.choices or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {
            k: _replaced(each, shape.properties.get(k, ActionSchema()), text, number)
            for k, each in value.items()
        }
    if isinstance(value, list):
        return [_replaced(each, shape.items or ActionSchema(), text, number) for each in value]
    if isinstance(value, str):
        return text[: shape.max_length]
    return value if number is None or shape.maximum is not None else number


class _Drawing:
    def __init__(self, rng: random.Random, words: list[str]) -> None:
        self._rng, self._words, self._drawn = rng, words, 0

    def fields(self, shape: ActionSchema) -> JsonObject:
        """The required ones and any with known values; all of them where that leaves nothing to choose."""
        wanted = [name for name, field in shape.properties.items() if name in shape.required or field.choices]
        if all(len(shape.properties[name].choices) == 1 for name in wanted):
            wanted = list(shape.properties)
        return {name: self._value(shape.properties[name]) for name in wanted}

    def _value(self, shape: ActionSchema) -> JsonValue:
        rng = self._rng
        self._drawn += 1
        if self._drawn > _MAX_VALUES:
            return None
        if shape.choices or shape.suggestions:
            return rng.choice(shape.choices or shape.suggestions)
        if shape.options:
            return self._value(rng.choice(shape.options))
        match shape.type:
            case "object":
                return self.fields(shape)
            case "array":
                length = min(max(1, shape.min_length), _MAX_LENGTH)
                return [self._value(shape.items or ActionSchema()) for _ in range(length)][: shape.max_length]
            case "boolean":
                return rng.random() < 0.5
            case "integer" | "number":
                return self._number(shape)
        word = rng.choice(self._words)
        return word.ljust(min(shape.min_length, _MAX_LENGTH), word[-1])[: shape.max_length]

    def _number(self, shape: ActionSchema) -> float:
        low, high = shape.minimum, shape.maximum
        if low is None:
            low = 0 if high is None or high > 0 else high - _UNBOUNDED_SPAN
        high = low + _UNBOUNDED_SPAN if high is None else max(low, high)
        if shape.type == "integer":
            return self._rng.randint(int(low), int(high))
        return min(max(round(self._rng.uniform(low, high), 2), low), high)
