"""The replies that a server allows, as a constraint."""

import json
from collections.abc import Sequence
from typing import Any

from rollboard.backend.core.constraints import MAX_CHOICES, Constraint, object_schema
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.schemas.action_schema import ActionSchema

_BOUNDS = {"string": ("minLength", "maxLength"), "array": ("minItems", "maxItems")}


def legal_replies(
    space: ActionSpace, user_actions: Sequence[JsonObject], observation: JsonObject
) -> Constraint:
    """Return the actions that the user listed, else those that the observation lists, else the schema."""
    kinds, listed = list(space.kinds.values()), user_actions or space.legal_actions(observation)
    if 0 < len(listed) <= MAX_CHOICES:
        if (
            listed is user_actions
            or len(kinds) != 1
            or all(set(kinds[0].required) <= each.keys() for each in listed)
        ):
            return Constraint.one_of(json.dumps(each, ensure_ascii=False) for each in listed)
        # They leave a required field open, which the model then fills in.
        alike = (
            [listed]
            if len({name for each in listed for name in each}) == 1 and all(listed)
            else [[each] for each in listed]
        )
        kinds = [_with_values(kinds[0], each) for each in alike]
    if not all(kind.properties for kind in kinds):
        raise Ungradable("The server's action schema names no field. List the actions in definition.actions.")
    return Constraint.fitting({"anyOf": [_to_json_schema(kind) for kind in kinds]})


def _with_values(kind: ActionSchema, actions: Sequence[JsonObject]) -> ActionSchema:
    """Fix the fields that these actions give. Several may differ in one field only, which makes one enum."""
    values = {name: ActionSchema(choices=[each[name] for each in actions]) for name in actions[0]}
    fields = kind.properties | values
    required = [name for name in fields if name in values or name in kind.required]
    return kind.model_copy(update={"properties": fields, "required": required})


def _to_json_schema(schema: ActionSchema) -> dict[str, Any]:
    """An object takes only the fields that it names, or a model could invent more without end."""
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
