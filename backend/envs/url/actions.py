"""What an endpoint takes as an action, and finding one in a model's reply."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from jsonschema import Draft202012Validator, validators
from pydantic import JsonValue
from referencing import Registry

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.parsing import require_json_object
from rollboard.backend.schemas.action_schema import ActionSchema, parse_schema, values_in_prose
from rollboard.backend.schemas.endpoints import Description

_LEGAL_LISTS = re.compile(r"(legal|valid|available|allowed|admissible|possible)_(actions|moves|commands)")
# A server's pattern could take exponential time on a model's text, so the server alone judges those.
_Validator = validators.extend(Draft202012Validator, {"pattern": lambda *_: ()})


@dataclass(frozen=True)
class ActionSpace:
    description: Description

    @cached_property
    def kinds(self) -> dict[str, ActionSchema]:
        """One object for each tool or each branch of a union, by name."""
        if self.description.tools:
            return {
                tool.name: _call_shape(tool.name, tool.description, tool.input_schema)
                for tool in self.description.tools
            }
        whole = parse_schema(self.description.schemas.get("action", {}))
        kinds = {}
        for number, shape in enumerate(whole.options or [whole], start=1):
            shape.properties.pop("metadata", None)
            tags = [name for name, field in shape.properties.items() if len(field.choices) == 1]
            shape.required = [name for name in shape.properties if name in (*tags, *shape.required)]
            if len(shape.properties) == 1:  # Its legal values may stand in the class's docstring.
                (only,) = shape.properties.values()
                only.suggestions = only.suggestions or values_in_prose(only, shape.description)
            name = str(shape.properties[tags[0]].choices[0]) if tags else "action"
            kinds[f"{name} {number}" if name in kinds else name] = shape
        return kinds

    def parse(self, reply: str) -> JsonObject:
        return self.as_sent(require_json_object(reply))

    def as_sent(self, action: JsonObject) -> JsonObject:
        """A tool call needs no `type`, and may say `name`, as chat models are trained to."""
        if not self.description.tools or "type" in action:
            return action
        renamed = {"name": "tool_name"} if "tool_name" not in action else {}
        return {"type": "call_tool", **{renamed.get(key, key): value for key, value in action.items()}}

    def offered(self, observation: JsonObject) -> list[JsonObject]:
        """The actions that the observation itself lists as legal."""
        listed = next((value for name, value in observation.items() if _LEGAL_LISTS.fullmatch(name)), None)
        if not isinstance(listed, list) or self.description.tools:
            return []
        actions = (each if isinstance(each, dict) else self._holding(each) for each in listed)
        return [action for action in actions if action is not None]

    def is_unlisted(self, action: JsonObject, observation: JsonObject) -> bool:
        offered = self.offered(observation)
        return bool(offered) and not any(each.items() <= action.items() for each in offered)

    def breaks_schema(self, action: JsonObject) -> bool:
        """The server may have more rules than it publishes."""
        schema = self.description.schemas.get("action", {})
        if tools := {tool.name: tool.input_schema for tool in self.description.tools}:
            name = action.get("tool_name")
            return str(name) not in tools or not _fits(action.get("arguments", {}), tools[str(name)])
        return not _fits(action, schema)

    def _holding(self, value: JsonValue) -> JsonObject | None:
        """The action that has `value` in the one field that could take it."""
        if len(self.kinds) != 1:
            return None
        (shape,) = self.kinds.values()
        types = (
            ("string",)
            if isinstance(value, str)
            else ("array",)
            if isinstance(value, list)
            else ("integer", "number")
        )
        fitting = [name for name, field in shape.properties.items() if field.type in types]
        fitting = [name for name in fitting if name in shape.required] or fitting
        return {fitting[0]: value} if len(fitting) == 1 else None


def _call_shape(name: str, description: str | None, arguments: JsonObject) -> ActionSchema:
    properties = {
        "tool_name": ActionSchema(choices=[name]),
        "arguments": parse_schema({**arguments, "type": "object"}),
    }
    return ActionSchema(
        type="object", description=description or "", properties=properties, required=list(properties)
    )


def _fits(value: JsonValue, schema: JsonObject) -> bool:
    """A schema that is itself broken proves nothing. The empty registry keeps references off the network."""
    with suppress(Exception):
        return bool(_Validator(schema, registry=Registry()).is_valid(value))
    return True
