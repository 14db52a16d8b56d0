"""The replies that a server allows, as a constraint: a list wherever they can be listed, else a schema."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from rollboard.backend.core.constraints import MAX_CHOICES, Constraint, object_schema
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.schemas.action_schema import ActionSchema

_BOUNDS = {"string": ("minLength", "maxLength"), "array": ("minItems", "maxItems")}
_MAX_ENUMERATED = 512
_PLUMBING = re.compile(
    r"(game|env|environment)(_(name|id|params|config))?|(episode|session|request|trace)_?id|timeout(_\w+)?",
    re.IGNORECASE,
)
_ABSENT = object()


@dataclass(frozen=True)
class LegalReplies:
    """The actions that the user listed, else those that the observation lists, else the schema's."""

    space: ActionSpace
    user_actions: Sequence[JsonObject]

    @cached_property
    def kinds(self) -> list[ActionSchema]:
        """The kinds of action, with only the fields that a policy decides on."""
        return [without_plumbing(kind) for kind in self.space.kinds.values()]

    def constraint(self, observation: JsonObject) -> Constraint:
        if listed := self.listed(observation):
            return Constraint.one_of(json.dumps(each, ensure_ascii=False) for each in listed)
        kinds = self.open_kinds(observation)
        if not all(kind.properties for kind in kinds):
            raise Ungradable(
                "The server's action schema names no field. List the actions in definition.actions."
            )
        return Constraint.fitting({"anyOf": [_to_json_schema(kind) for kind in kinds]})

    def listed(self, observation: JsonObject) -> Sequence[JsonObject]:
        """Return every legal action, or none if they cannot be listed."""
        if self.user_actions:
            return self.user_actions
        if not (offered := self._offered(observation)):
            return self._enumerated
        if len(self.kinds) != 1 or all(set(self.kinds[0].required) <= each.keys() for each in offered):
            return offered
        return enumerate_actions(self.open_kinds(observation))

    def open_kinds(self, observation: JsonObject) -> list[ActionSchema]:
        """Return the kinds of action, with the fields fixed that the observation's list gives."""
        if not (offered := self._offered(observation)) or len(self.kinds) != 1:
            return self.kinds
        is_one_field = len({name for each in offered for name in each}) == 1 and all(offered)
        alike = [offered] if is_one_field else [[each] for each in offered]
        return [_with_values(self.kinds[0], each) for each in alike]

    def _offered(self, observation: JsonObject) -> list[JsonObject]:
        offered = self.space.legal_actions(observation)
        return offered if len(offered) <= MAX_CHOICES else []

    @cached_property
    def _enumerated(self) -> list[JsonObject]:
        return enumerate_actions(self.kinds)


def without_plumbing(kind: ActionSchema) -> ActionSchema:
    """Leave out the optional fields that set a server up and are no move, unless no move would be left."""

    def is_plumbing(name: str, field: ActionSchema) -> bool:
        is_bag = field.type == "object" and not field.properties
        is_label = field.type == "string" and bool(field.default) and not (field.choices or field.suggestions)
        return name not in kind.required and (is_bag or is_label or bool(_PLUMBING.fullmatch(name)))

    kept = {name: field for name, field in kind.properties.items() if not is_plumbing(name, field)}
    has_move = any(len(field.choices) != 1 for field in kept.values())
    return kind.model_copy(update={"properties": kept}) if has_move else kind


def enumerate_actions(kinds: Sequence[ActionSchema]) -> list[JsonObject]:
    """Return every action of these kinds, or none if a field is open or there are too many."""
    actions: list[JsonObject] = []
    for kind in kinds:
        found = _values(kind) if kind.properties else []
        actions += found
        if not found or len(actions) > _MAX_ENUMERATED:
            return []
    return actions


def _values(schema: ActionSchema) -> list[Any]:
    """Return all the values that fit a schema, or none if they cannot be listed."""
    if schema.choices:
        return schema.choices
    if schema.rules:
        return []
    if schema.options:
        options = [_values(each) for each in schema.options]
        return [value for each in options for value in each] if all(options) else []
    if schema.type == "boolean":
        return [False, True]
    if schema.type == "integer" and schema.minimum is not None and schema.maximum is not None:
        span = range(int(schema.minimum), int(schema.maximum) + 1)
        return list(span) if len(span) <= _MAX_ENUMERATED else []
    if not schema.properties:
        return [{}] if schema.max_length == 0 and schema.type == "object" else []
    fields = {name: _values(field) for name, field in schema.properties.items()}
    for name, field in schema.properties.items():
        # Leaving a field out is a move of its own, unless that only stands for one of its values.
        if fields[name] and name not in schema.required and field.default not in fields[name]:
            fields[name] = [*fields[name], _ABSENT]
    if math.prod(map(len, fields.values())) > _MAX_ENUMERATED:
        return []
    return [
        {name: value for name, value in zip(fields, values, strict=True) if value is not _ABSENT}
        for values in product(*fields.values())
    ]


def _with_values(kind: ActionSchema, actions: Sequence[JsonObject]) -> ActionSchema:
    """Fix the fields that these actions give. Several may differ in one field only, which makes one enum."""
    values = {name: ActionSchema(choices=[each[name] for each in actions]) for name in actions[0]}
    fields = kind.properties | values
    required = [name for name in fields if name in values or name in kind.required]
    return kind.model_copy(update={"properties": fields, "required": required})


def _to_json_schema(schema: ActionSchema) -> dict[str, Any]:
    """Convert to the JSON Schema that a constraint enforces.

    An object takes only the fields that it names, or a model could invent more without end.
    """
    if schema.choices:
        return {"enum": schema.choices}
    if schema.options:
        return {"anyOf": [_to_json_schema(each) for each in schema.options]}
    if schema.properties:
        fields = {name: _to_json_schema(each) for name, each in schema.properties.items()}
        return object_schema(fields, schema.required) | schema.rules
    found: dict[str, Any] = {"type": schema.type, "minimum": schema.minimum, "maximum": schema.maximum}
    if schema.type in _BOUNDS:
        found |= zip(_BOUNDS[schema.type], (schema.min_length, schema.max_length), strict=True)
    if schema.items is not None:
        found["items"] = _to_json_schema(schema.items)
    return {key: value for key, value in found.items() if value is not None} | schema.rules
