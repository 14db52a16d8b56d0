"""A server's JSON Schema, reduced to what a prompt, a form and a random action need."""

import math
import re
from typing import Any

from pydantic import BaseModel, JsonValue

from rollboard.backend.core.episodes import JsonObject

# A schema may refer to itself, so unfolding it is bounded.
_MAX_DEPTH = 12
_MAX_NODES = 2000
_MAX_PROSE_CHARACTERS = 2000
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w./-]{1,40})['"`](?!\w)""")
_LISTED = re.compile(r"(?:one of|either|options|choices|values)(?: are)?:? ([\w ,/|-]+)", re.IGNORECASE)
_NUMBERED = re.compile(r"(?<![\w.-])(\d{1,6}) ?[=:] ?[A-Za-z]")
_RANGE = re.compile(
    r"(?<![\w.])(?:between (-?\d{1,9}) and|(-?\d{1,9}) ?(?:-|to|\.\.)) ?(-?\d{1,9})(?!\w)", re.I
)


class ActionSchema(BaseModel):
    type: str | None = None
    description: str = ""
    choices: list[JsonValue] = []  # The only legal values.
    suggestions: list[JsonValue] = []  # From examples and prose: likely legal, and there may be more.
    default: JsonValue = None
    minimum: float | None = None
    maximum: float | None = None
    min_length: int = 0  # Of a string or a list.
    max_length: int | None = None
    properties: dict[str, "ActionSchema"] = {}
    required: list[str] = []
    items: "ActionSchema | None" = None
    options: list["ActionSchema"] = []  # Of a union. Null is left out.


def parse_schema(schema: JsonObject) -> ActionSchema:
    """Whatever is not understood becomes a shape that takes anything."""
    return _Unfolding(schema).shape(schema, 0)


def _typed(schema: dict[str, Any], key: str, kind: Any, otherwise: Any = None) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else otherwise


class _Unfolding:
    def __init__(self, root: JsonObject) -> None:
        self._root, self._nodes = root, 0

    def shape(self, schema: object, depth: int) -> ActionSchema:
        self._nodes += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._nodes > _MAX_NODES:
            return ActionSchema()
        if (merged := self._merged(schema)) is not None:
            return self.shape(merged, depth + 1)
        properties = _typed(schema, "properties", dict, {})
        description = _typed(schema, "description", str, "").strip()[:_MAX_PROSE_CHARACTERS]
        shape = ActionSchema(
            type=_typed(schema, "type", str, "object" if properties else None),
            description=description,
            choices=[schema["const"]] if "const" in schema else _typed(schema, "enum", list, []),
            default=schema.get("default"),
            min_length=_typed(schema, "minLength", int) or _typed(schema, "minItems", int, 0),
            max_length=_typed(schema, "maxLength", int, _typed(schema, "maxItems", int)),
            properties={name: self.shape(each, depth + 1) for name, each in properties.items()},
            required=[name for name in properties if name in _typed(schema, "required", list, [])],
            items=self.shape(schema["items"], depth + 1) if "items" in schema else None,
            options=[self.shape(each, depth + 1) for each in _alternatives(schema)],
        )
        shape.minimum, shape.maximum = _bound(schema, "minimum", 1), _bound(schema, "maximum", -1)
        shape.suggestions = _typed(schema, "examples", list) or values_in_prose(shape, description)
        return shape

    def _merged(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """The schema with one reference, `allOf` or union of one folded in; None if it has none."""
        if "$ref" in schema:
            keys, parts = ["$ref"], [self._referred(str(schema["$ref"]))]
        elif parts := _typed(schema, "allOf", list):
            keys = ["allOf"]
        elif len(parts := _alternatives(schema)) == 1:
            keys = ["anyOf", "oneOf", "type"]
        else:
            return None
        merged: dict[str, Any] = {}
        for part in (*parts, {key: value for key, value in schema.items() if key not in keys}):
            merged |= part if isinstance(part, dict) else {}
        return merged

    def _referred(self, reference: str) -> object:
        """Within the document only: nothing is fetched."""
        found: object = self._root if reference.startswith("#") else None
        for key in reference.split("/")[1:]:
            found = found.get(key) if isinstance(found, dict) else None
        return found


def _alternatives(schema: dict[str, Any]) -> list[Any]:
    types = [{"type": each} for each in _typed(schema, "type", list, [])]
    options = _typed(schema, "oneOf", list) or _typed(schema, "anyOf", list) or types
    return [each for each in options if each != {"type": "null"}]


def _bound(schema: dict[str, Any], key: str, inward: int) -> float | None:
    exclusive = _typed(schema, f"exclusive{key.capitalize()}", int | float)
    bound = _typed(schema, key, int | float, exclusive)
    if bound is None or not abs(bound) < 2**53:
        return None
    if schema.get("type") == "integer":
        whole = inward * math.ceil(inward * bound)
        return float(whole + inward * (whole == exclusive))
    return float(bound + inward * 0.01 * (bound == exclusive))


def values_in_prose(shape: ActionSchema, prose: str) -> list[JsonValue]:
    """Such as "'up' or 'down'", "one of red, green", "0=left, 1=right" and "(0 to 6)"."""
    found: list[JsonValue] = []
    if shape.type == "string":
        found = list(_QUOTED.findall(prose))
        if len(found) < 2 and (listed := _LISTED.search(prose)):
            words = [word.strip() for word in re.split(r",? or |[,/|]", listed[1])]
            found = [word for word in words if word] if all(" " not in word for word in words) else []
    elif shape.type == "integer":
        numbers = [int(number) for number in _NUMBERED.findall(prose)]
        if len(numbers) < 2 and (span := _RANGE.search(prose)):
            low, high = int(span[1] or span[2]), int(span[3])
            numbers = list(range(low, high + 1, 1 + max(0, high - low) // 200))
        least, most = (-math.inf if shape.minimum is None else shape.minimum), shape.maximum
        found = [each for each in numbers if least <= each and (most is None or each <= most)]
    return found if len(found) > 1 else []
