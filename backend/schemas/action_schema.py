"""Parsing a server's JSON Schema into the subset that a prompt, a form and a random action need."""

import math
import re
from typing import Any

from pydantic import BaseModel, JsonValue

from rollboard.backend.core.episodes import JsonObject

# A schema may refer to itself, so parsing is bounded.
_MAX_DEPTH = 12
_MAX_NODES = 2000
_MAX_DESCRIPTION_CHARACTERS = 2000
_RULES = ("pattern", "format", "multipleOf", "uniqueItems", "prefixItems", "contains", "not", "if")
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w./-]{1,40})['"`](?!\w)""")
_LISTED = re.compile(
    r"(?:(?:one of|either|options|choices|values)(?: are)?:?|(?:actions|types|commands|moves)(?: are:?|:))"
    r"\s+((?:[\w /-]|[,|]\s*)+)",
    re.IGNORECASE,
)
_BARRED = re.compile(r"[\w-]{1,40}(?:\s{0,8}\|\s{0,20}[\w-]{1,40})+")
# A line that begins with one word and explains it, as in "- wait: do nothing".
_ITEM = re.compile(
    r"^[ \t]*(?:[-*][ \t]*|\d+[.)] )?(\w{1,40})(?: *(?::|[-\u2013\u2014]+>? )(?= *\S)|\()", re.M
)
_BARE_ITEM = re.compile(r"^[ \t]*[-*] (\w{1,40})$", re.M)
_SELECTOR = re.compile(r"(action|command|move|tool|operation|op|type|kind)(_?(type|name|id|kind))?", re.I)
_NUMBERED = re.compile(r"(?<![\w.-])(\d{1,6}) ?[=:] ?[A-Za-z]")
_RANGE = re.compile(
    r"(?<![\w.])(?:between (-?\d{1,9}) and|(-?\d{1,9}) ?(?:-|to|\.\.)) ?(-?\d{1,9})(?!\w)", re.I
)


class ActionSchema(BaseModel):
    """A simplified JSON Schema for an action, or for one of its fields.

    It is built by `parse_schema` from what an environment publishes, with `$ref` and `allOf` resolved and
    nullable types unwrapped. An object's fields are in `properties`, a list's element is in `items` and a
    union's members are in `options`; each is an `ActionSchema` in turn. `minimum` and `maximum` are
    inclusive. With every field at its default, it accepts any value.
    """

    type: str | None = None
    description: str = ""
    docstring: str = ""  # What the description of the object around it says of this field.
    choices: list[JsonValue] = []  # The only legal values.
    suggestions: list[JsonValue] = []  # From examples or the description: likely legal; there may be more.
    default: JsonValue = None
    minimum: float | None = None
    maximum: float | None = None
    min_length: int = 0  # Of a string or a list.
    max_length: int | None = None
    properties: dict[str, "ActionSchema"] = {}
    required: list[str] = []
    items: "ActionSchema | None" = None
    options: list["ActionSchema"] = []  # Of a union. Null is left out.
    rules: JsonObject = {}  # Further validation keywords, as they were published.


def parse_schema(schema: JsonObject) -> ActionSchema:
    """Convert a JSON Schema to an `ActionSchema`.

    The schema is untrusted. A part that is not understood, or is past the limits on depth and size, becomes a
    schema that accepts anything.
    """
    return _SchemaParser(schema).parse(schema, 0)


def _get(schema: dict[str, Any], key: str, kind: Any, default: Any = None) -> Any:
    """Return `schema[key]` if it is of that type, else the default."""
    return schema[key] if isinstance(schema.get(key), kind) else default


class _SchemaParser:
    def __init__(self, root: JsonObject) -> None:
        self._root, self._nodes = root, 0

    def parse(self, schema: object, depth: int) -> ActionSchema:
        self._nodes += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._nodes > _MAX_NODES:
            return ActionSchema()
        if (merged := self._merge_once(schema)) is not None:
            return self.parse(merged, depth + 1)
        properties = _get(schema, "properties", dict, {})
        description = _get(schema, "description", str, "").strip()[:_MAX_DESCRIPTION_CHARACTERS]
        parsed = ActionSchema(
            type=_get(schema, "type", str, "object" if properties else None),
            description=description,
            choices=[schema["const"]] if "const" in schema else _get(schema, "enum", list, []),
            default=schema.get("default"),
            min_length=_get(schema, "minLength", int) or _get(schema, "minItems", int, 0),
            max_length=_get(schema, "maxLength", int, _get(schema, "maxItems", int)),
            properties={name: self.parse(each, depth + 1) for name, each in properties.items()},
            required=[name for name in properties if name in _get(schema, "required", list, [])],
            items=self.parse(schema["items"], depth + 1) if "items" in schema else None,
            options=[self.parse(each, depth + 1) for each in _alternatives(schema)],
            rules={key: schema[key] for key in _RULES if key in schema},
        )
        parsed.minimum, parsed.maximum = (
            _inclusive_bound(schema, "minimum", 1),
            _inclusive_bound(schema, "maximum", -1),
        )
        parsed.suggestions = _get(schema, "examples", list) or find_listed_values(parsed, description)
        return parsed

    def _merge_once(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Return the schema with one `$ref`, `allOf` or one-member union inlined, or None if it has none."""
        if "$ref" in schema:
            keys, parts = ["$ref"], [self._resolve_ref(str(schema["$ref"]))]
        elif parts := _get(schema, "allOf", list):
            keys = ["allOf"]
        elif len(parts := _alternatives(schema)) == 1:
            keys = ["anyOf", "oneOf", "type"]
        else:
            return None
        merged: dict[str, Any] = {}
        for part in (*parts, {key: value for key, value in schema.items() if key not in keys}):
            merged |= part if isinstance(part, dict) else {}
        return merged

    def _resolve_ref(self, reference: str) -> object:
        """Look a `$ref` up within the document. Nothing is fetched."""
        found: object = self._root if reference.startswith("#") else None
        for key in reference.split("/")[1:]:
            found = found.get(key) if isinstance(found, dict) else None
        return found


def _alternatives(schema: dict[str, Any]) -> list[Any]:
    types = [{"type": each} for each in _get(schema, "type", list, [])]
    options = _get(schema, "oneOf", list) or _get(schema, "anyOf", list) or types
    return [each for each in options if each != {"type": "null"}]


def _inclusive_bound(schema: dict[str, Any], key: str, inward: int) -> float | None:
    """Return a minimum (`inward` is 1) or a maximum (-1), moved inward if it is exclusive."""
    exclusive = _get(schema, f"exclusive{key.capitalize()}", int | float)
    bound = _get(schema, key, int | float, exclusive)
    if bound is None or not abs(bound) < 2**53:
        return None
    if schema.get("type") == "integer":
        rounded = inward * math.ceil(inward * bound)
        return float(rounded + inward * (rounded == exclusive))
    return float(bound + inward * 0.01 * (bound == exclusive))


def find_listed_values(schema: ActionSchema, text: str) -> list[JsonValue]:
    """Return the values that a description lists for a string or integer field, if it lists two or more.

    It understands forms such as "'up' or 'down'", "one of red, green", "up | down", an item on each line,
    "0=left, 1=right" and "(0 to 6)".
    """
    found: list[JsonValue] = []
    if schema.type == "string":
        forms = (
            _QUOTED.findall(text),
            _words_in_a_row(text),
            _ITEM.findall(text) or _BARE_ITEM.findall(text),
        )
        found = list(dict.fromkeys(next((each for each in forms if len(set(each)) > 1), [])))
    elif schema.type == "integer":
        numbers = [int(number) for number in _NUMBERED.findall(text)]
        if len(numbers) < 2 and (span := _RANGE.search(text)):
            low, high = int(span[1] or span[2]), int(span[3])
            numbers = list(range(low, high + 1, 1 + max(0, high - low) // 200))
        least, most = (-math.inf if schema.minimum is None else schema.minimum), schema.maximum
        found = [each for each in numbers if least <= each and (most is None or each <= most)]
    return found if len(found) > 1 else []


def _words_in_a_row(text: str) -> list[str]:
    row = (
        listed[1]
        if (listed := _LISTED.search(text))
        else barred[0]
        if (barred := _BARRED.search(text))
        else ""
    )
    words = [word.strip() for word in re.split(r",? or |[,/|]", row)]
    return [word for word in words if word] if all(" " not in word for word in words) else []


def describe_fields(schema: ActionSchema) -> None:
    """Give an object's fields what its own description says of them, as a class's docstring does.

    A field gets the lines under its name. Values that are listed anywhere else belong to the field that
    selects the action.
    """
    names = "|".join(map(re.escape, schema.properties))
    heading = re.compile(rf"^[ \t]*(?:[-*] )?((?:{names})(?:, ?(?:{names}))*)(?: \([^)\n]*\))?:", re.M)
    rest, *parts = heading.split(schema.description)
    for named, text in zip(parts[::2], parts[1::2], strict=True):
        own, _, after = text.partition("\n\n")
        rest += f"\n{after}"
        for field in (schema.properties.get(each.strip()) for each in named.split(",")):
            if field and not field.choices:
                field.docstring = own.strip()
                field.suggestions = field.suggestions or find_listed_values(field, own)
    selectors = [each for name, each in schema.properties.items() if _SELECTOR.fullmatch(name)]
    for field in list(schema.properties.values()) if len(schema.properties) == 1 else selectors[:1]:
        if not (field.choices or field.suggestions) and (values := find_listed_values(field, rest)):
            field.suggestions, field.docstring = values, rest.strip()
