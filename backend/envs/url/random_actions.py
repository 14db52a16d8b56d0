"""Replies generated from an action schema, with no model: random legal ones, junk ones and empty ones."""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.task import NONSENSE
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.constraints import LegalReplies
from rollboard.backend.schemas.action_schema import ActionSchema

_JUNK_NUMBER = 987_654
_UNBOUNDED_SPAN = 9
_MAX_LENGTH = 64
_MAX_VALUES = 500
_NUMBERS = ("integer", "number")


@dataclass(frozen=True)
class ReplyGenerator:
    """Supplies a URL task's `random_reply`, `junk_reply` and `empty_reply`."""

    space: ActionSpace
    user_actions: Sequence[JsonObject]  # The user's own, which replace those drawn from the schema.
    visible: Callable[[JsonObject], JsonObject]  # Words come from here, so a hidden answer is never drawn.
    legal: LegalReplies | None = None  # The run's constraint, whose spelling a random reply then has.

    def random_reply(self, observation: JsonObject, rng: random.Random) -> str:
        """Return a random action that should be legal, preferring those that the observation lists."""
        if self.user_actions:
            return _to_json(rng.choice(self.user_actions))
        if self.legal and (listed := self.legal.listed(observation)):
            return _to_json(rng.choice(listed))
        words = re.findall(r"\w{1,20}", _to_json(list(self.visible(observation).values())))
        sampler = _SchemaSampler(rng, words or ["hello"])
        if self.legal:
            return _to_json(sampler.sample_object(rng.choice(self.legal.open_kinds(observation))))
        action = sampler.sample_object(rng.choice(list(self.space.kinds.values())))
        return _to_json(action | rng.choice(self.space.legal_actions(observation) or [{}]))

    def junk_reply(self, observation: JsonObject, rng: random.Random) -> str:
        """Return a legal action with nonsense in each free field, or in every field if none is free.

        A number is not free where the actions are listed: native code may use it as an index, unchecked.
        """
        action = json.loads(self.random_reply(observation, rng))
        is_listed = self.user_actions or self.space.legal_actions(observation)
        junk = _replace_free_values(
            action, self._find_kind(action), NONSENSE, None if is_listed else _JUNK_NUMBER
        )
        return _to_json(junk if junk != action else dict.fromkeys(action or ["junk"], NONSENSE))

    def empty_reply(self, observation: JsonObject, rng: random.Random) -> str:
        """Return a legal action with its free text emptied, or `{}` if it has none."""
        action = json.loads(self.random_reply(observation, rng))
        emptied = _replace_free_values(action, self._find_kind(action), "", None)
        return _to_json(emptied if emptied != action else {})

    def _find_kind(self, action: JsonObject) -> ActionSchema:
        candidates = (kind for kind in self.space.kinds.values() if action.keys() <= kind.properties.keys())
        return next((kind for kind in candidates if _has_tags(action, kind)), ActionSchema())


def _to_json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def _has_tags(action: JsonObject, kind: ActionSchema) -> bool:
    return all(
        action.get(name) in field.choices
        for name, field in kind.properties.items()
        if len(field.choices) == 1
    )


def _replace_free_values(value: JsonValue, schema: ActionSchema, text: str, number: int | None) -> JsonValue:
    if schema.choices or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {
            k: _replace_free_values(each, schema.properties.get(k, ActionSchema()), text, number)
            for k, each in value.items()
        }
    if isinstance(value, list):
        return [_replace_free_values(each, schema.items or ActionSchema(), text, number) for each in value]
    if isinstance(value, str):
        return text[: schema.max_length]
    return value if number is None or schema.maximum is not None or schema.suggestions else number


def _is_explained(field: ActionSchema) -> bool:
    """Whether prose lists its values or says what its number is for, such as an amount."""
    return bool(field.suggestions if field.type == "string" else field.docstring and field.type in _NUMBERS)


class _SchemaSampler:
    def __init__(self, rng: random.Random, words: list[str]) -> None:
        self._rng, self._words, self._count = rng, words, 0

    def sample_object(self, schema: ActionSchema) -> JsonObject:
        """Sample the required fields and those whose values are listed or explained.

        Where that leaves nothing to choose, sample every field.
        """
        names = [
            name
            for name, field in schema.properties.items()
            if name in schema.required or field.choices or _is_explained(field)
        ]
        if all(len(schema.properties[name].choices) == 1 for name in names):
            names = list(schema.properties)
        return {name: self._sample(schema.properties[name]) for name in names}

    def _sample(self, schema: ActionSchema) -> JsonValue:
        rng = self._rng
        self._count += 1
        if self._count > _MAX_VALUES:
            return None
        if schema.choices or schema.suggestions:
            return rng.choice(schema.choices or schema.suggestions)
        if schema.options:
            return self._sample(rng.choice(schema.options))
        match schema.type:
            case "object":
                return self.sample_object(schema)
            case "array":
                length = min(max(1, schema.min_length), _MAX_LENGTH)
                items = [self._sample(schema.items or ActionSchema()) for _ in range(length)]
                return items[: schema.max_length]
            case "boolean":
                return rng.random() < 0.5
            case "integer" | "number":
                return self._sample_number(schema)
        word = rng.choice(self._words)
        return word.ljust(min(schema.min_length, _MAX_LENGTH), word[-1])[: schema.max_length]

    def _sample_number(self, schema: ActionSchema) -> float:
        low, high = schema.minimum, schema.maximum
        if low is None:
            low = 0 if high is None or high > 0 else high - _UNBOUNDED_SPAN
        high = low + _UNBOUNDED_SPAN if high is None else max(low, high)
        if schema.type == "integer":
            return self._rng.randint(int(low), int(high))
        return min(max(round(self._rng.uniform(low, high), 2), low), high)
