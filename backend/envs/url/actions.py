"""The actions that a server takes, and parsing a model's reply into one."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from jsonschema import Draft202012Validator, validators
from pydantic import JsonValue
from referencing import Registry

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.parsing import require_json_object
from rollboard.backend.schemas.action_schema import ActionSchema, describe_fields, parse_schema
from rollboard.backend.schemas.endpoints import Description

LEGAL_KEY = re.compile(r"(legal|valid|available|allowed|admissible|possible)_(actions|moves|commands)")
_ERROR_KEY = re.compile(r"(\w+_)?error(_message|_msg)?|(is_)?invalid(_action|_move)?", re.IGNORECASE)
# A server's pattern could take exponential time on a model's text, so the server alone judges those.
_Validator = validators.extend(Draft202012Validator, {"pattern": lambda *_: ()})


@dataclass(frozen=True)
class ActionSpace:
    """A server's actions, as its action schema or its list of tools describes them."""

    description: Description

    @cached_property
    def kinds(self) -> dict[str, ActionSchema]:
        """The schema of each kind of action, by name: one for each tool, or for each branch of a union.

        A branch is named by its tag, which is a field with one possible value.
        """
        if self.description.tools:
            return {
                tool.name: _tool_call_schema(tool.name, tool.description, tool.input_schema)
                for tool in self.description.tools
            }
        root = parse_schema(self.description.schemas.get("action", {}))
        kinds = {}
        for number, kind in enumerate(root.options or [root], start=1):
            kind.properties.pop("metadata", None)
            tags = [name for name, field in kind.properties.items() if len(field.choices) == 1]
            kind.required = [name for name in kind.properties if name in (*tags, *kind.required)]
            describe_fields(kind)
            name = str(kind.properties[tags[0]].choices[0]) if tags else "action"
            kinds[f"{name} {number}" if name in kinds else name] = kind
        return kinds

    def parse(self, reply: str) -> JsonObject:
        """Return the reply's action, ready to send. Raises InvalidAction if it holds no JSON object."""
        return self.to_wire(require_json_object(reply))

    def to_wire(self, action: JsonObject) -> JsonObject:
        """Return the action in the form that the server takes.

        A tool call may leave out `type`, and may say `name` for `tool_name`, as chat models are trained to.
        """
        if not self.description.tools or "type" in action:
            return action
        renamed = {"name": "tool_name"} if "tool_name" not in action else {}
        return {"type": "call_tool", **{renamed.get(key, key): value for key, value in action.items()}}

    def legal_actions(self, observation: JsonObject) -> list[JsonObject]:
        """Return the actions that the observation lists as legal, in a field such as `legal_actions`."""
        listed = next((value for name, value in observation.items() if LEGAL_KEY.fullmatch(name)), None)
        if not isinstance(listed, list) or self.description.tools:
            return []
        actions = (each if isinstance(each, dict) else self._wrap_value(each) for each in listed)
        return [action for action in actions if action is not None]

    def is_unlisted(self, action: JsonObject, observation: JsonObject) -> bool:
        """Return whether the observation lists legal actions, and this is not among them."""
        offered = self.legal_actions(observation)
        return bool(offered) and not any(each.items() <= action.items() for each in offered)

    def breaks_schema(self, action: JsonObject) -> bool:
        """Return whether the action breaks the published schema. The server may have more rules than that."""
        schema = self.description.schemas.get("action", {})
        if tools := {tool.name: tool.input_schema for tool in self.description.tools}:
            name = action.get("tool_name")
            return str(name) not in tools or not _fits_schema(action.get("arguments", {}), tools[str(name)])
        return not _fits_schema(action, schema)

    def _wrap_value(self, value: JsonValue) -> JsonObject | None:
        """Return an action with `value` in the one field that could take it, if there is exactly one."""
        if len(self.kinds) != 1:
            return None
        (kind,) = self.kinds.values()
        schema_types: dict[type, list[str]] = {str: ["string"], list: ["array"]}
        types = schema_types.get(type(value), ["integer", "number"])
        candidates = [name for name, field in kind.properties.items() if field.type in types]
        candidates = [name for name in candidates if name in kind.required] or candidates
        return {candidates[0]: value} if len(candidates) == 1 else None


def reports_error(before: JsonObject, after: JsonObject) -> bool:
    """Return whether a server turned an action down in its observation, as many do in place of an error."""
    return any(
        _ERROR_KEY.fullmatch(name) and value and isinstance(value, str | bool | dict) and not before.get(name)
        for name, value in after.items()
    )


def _tool_call_schema(name: str, description: str | None, arguments: JsonObject) -> ActionSchema:
    properties = {
        "tool_name": ActionSchema(choices=[name]),
        "arguments": parse_schema({**arguments, "type": "object"}),
    }
    if arguments.get("properties") == {}:  # It takes none, which is not the same as naming none.
        properties["arguments"].max_length = 0
    return ActionSchema(
        type="object", description=description or "", properties=properties, required=list(properties)
    )


def _fits_schema(value: JsonValue, schema: JsonObject) -> bool:
    """Validate a value. A schema that is itself broken proves nothing, so everything fits it.

    The empty registry keeps references off the network.
    """
    with suppress(Exception):
        return bool(_Validator(schema, registry=Registry()).is_valid(value))
    return True
