"""Filling in what a URL task's definition leaves out, from the server's own description."""

import json
import textwrap

from rollboard.backend.config.definition import MAX_SYSTEM_CHARACTERS, TaskDefinition
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.constraints import LegalReplies, without_plumbing
from rollboard.backend.schemas.action_schema import ActionSchema, parse_schema
from rollboard.backend.schemas.endpoints import Description

SUCCESS_FIELDS = ("success", "is_success", "solved", "won", "correct", "is_correct")
_MAX_VALUES_LISTED = 30
LONG_TEXT = 40  # Characters. A text of this length is not worth saying twice.


def needs_drafting(spec: RunSpec) -> bool:
    """Return whether the spec is of a URL task that lacks its system prompt or its success rule."""
    definition = spec.definition
    return definition is not None and not (definition.system and "success" in definition.model_fields_set)


def draft_definition(spec: RunSpec, description: Description) -> RunSpec:
    """Return the spec with its definition's system prompt and success rule filled in.

    What the user set is kept, including an explicit `success` of None. Other tasks' specs are unchanged.
    """
    if spec.definition is None:
        return spec
    filled: dict[str, object] = {
        "system": spec.definition.system
        or draft_system_prompt(spec.definition, description, spec.rollouts.constrained)
    }
    if "success" not in spec.definition.model_fields_set:
        filled["success"] = draft_success_rule(description)
    return spec.model_copy(update={"definition": spec.definition.model_copy(update=filled)})


def draft_success_rule(description: Description) -> str | None:
    """Use only a boolean field whose name means success: neither `done` nor a reward does."""
    fields = parse_schema(description.schemas.get("observation", {})).properties
    flags = [name for name in SUCCESS_FIELDS if name in fields and fields[name].type == "boolean"]
    return f"observation.{flags[0]}" if flags else None


def draft_system_prompt(definition: TaskDefinition, description: Description, is_constrained: bool) -> str:
    """Describe the server and its actions. Listed replies need no example, which would favour one of them."""
    space, said = ActionSpace(description), set[str]()
    name, about = (_summary(str(description.metadata.get(key) or "")) for key in ("name", "description"))
    is_placeholder = about.lower() in ("", f"{name} environment".lower())
    lines = [f"You act in the environment {name}." if name else "You act in an environment."]
    lines += [] if is_placeholder else [about]
    lines.append("Reply with one JSON object and nothing else.")
    if description.tools:
        lines.append('It calls a tool: {"tool_name": NAME, "arguments": {...}}. The tools:')
        for tool, call in space.kinds.items():
            lines.append(f"{tool}: {_summary(call.description)}")
            lines += _field_lines(call.properties["arguments"], said)
    else:
        for kind, schema in space.kinds.items():
            heading = "Its fields:" if len(space.kinds) == 1 else f"For {kind}:"
            shown = without_plumbing(schema) if is_constrained else schema
            lines += [heading, *_field_lines(shown, said)] if shown.properties else []
    is_listed = LegalReplies(space, definition.actions).listed(description.first_observation or {})
    if description.example is not None and not (is_constrained and is_listed):
        lines.append(f"Example: {description.example}")
    return "\n".join(lines)[:MAX_SYSTEM_CHARACTERS]


def _field_lines(schema: ActionSchema, said: set[str]) -> list[str]:
    """List an object's fields. A long description that is already in `said` is not repeated."""
    lines = []
    for name, field in schema.properties.items():
        kind = _describe_type(field) + ("" if name in schema.required else ", optional")
        about = _explain(field)
        is_new = len(about) < LONG_TEXT or about not in said
        said.add(about)
        lines.append(f"- {name} ({kind})" + (f": {about}" if about and is_new else ""))
        lines += [f"  {line}" for line in _field_lines(field, said)]
    return lines


def _explain(field: ActionSchema) -> str:
    """Return what the server says of a field: all of it, if that is where its values are listed."""
    about = _summary(field.description or field.docstring)
    if field.type != "string" or all(str(each) in about for each in field.suggestions):
        return about
    whole = " ".join(f"{field.description} {field.docstring}".split())
    if all(str(each) in whole for each in field.suggestions):
        return whole
    examples = ", ".join(
        json.dumps(each, ensure_ascii=False) for each in field.suggestions[:_MAX_VALUES_LISTED]
    )
    return f"{about} Such as {examples}.".lstrip()


def _describe_type(schema: ActionSchema) -> str:
    if schema.choices:
        values = ", ".join(
            json.dumps(each, ensure_ascii=False) for each in schema.choices[:_MAX_VALUES_LISTED]
        )
        more = ", ..." if len(schema.choices) > _MAX_VALUES_LISTED else ""
        return f"one of {values}{more}" if len(schema.choices) > 1 else f"always {values}"
    if schema.options:
        return " or ".join(map(_describe_type, schema.options))
    if schema.items is not None:
        return f"list of {_describe_type(schema.items)}"
    low, high = schema.minimum, schema.maximum
    is_unbounded = low is None and high is None
    is_explained = schema.description or schema.docstring
    if is_unbounded and schema.type == "integer" and schema.suggestions and not is_explained:
        return f"integer such as {schema.suggestions[0]} or {schema.suggestions[-1]}"
    bounds = [f"{word} {bound:g}" for word, bound in (("from", low), ("up to", high)) if bound is not None]
    return " ".join([schema.type or "any value", *bounds])


def _summary(prose: str) -> str:
    """Return a description's first paragraph, shortened and on one line."""
    return textwrap.shorten(prose.strip().split("\n\n")[0], 400, placeholder=" ...")
