"""A form for one action, built from the environment's action schema."""

import json
from typing import Any

import streamlit as st
from pydantic import JsonValue

from rollboard.backend.config.files import parse_json_object
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.action_schema import ActionSchema
from rollboard.pages.components.widgets import escape_markdown

_MAX_FIELDS = 50


class ActionForm:
    """Draws a widget for each field of the schema when it is created.

    `offered` are the actions that are on offer now, whose values become the choices. Input that cannot be
    parsed is reported only when the action is sent.
    """

    def __init__(self, schema: ActionSchema, offered: list[JsonObject], key: str) -> None:
        self._problems: list[str] = []
        self._action = self._read_fields(schema, offered, key)

    def action(self) -> JsonObject:
        """Return the action that was entered. Raises BadInput if a field could not be parsed."""
        if self._problems:
            raise BadInput("\n".join(self._problems))
        return self._action

    def _read_fields(self, schema: ActionSchema, offered: list[JsonObject], key: str) -> JsonObject:
        values: JsonObject = {}
        for number, (name, field) in enumerate(list(schema.properties.items())[:_MAX_FIELDS]):
            listed = [each[name] for each in offered if name in each]
            value = self._read_field(name, field, name in schema.required, listed, f"{key}-{number}")
            if value is not None:
                values[name] = value
        return values

    def _read_field(
        self, name: str, field: ActionSchema, is_required: bool, listed: list[JsonValue], key: str
    ) -> JsonValue:
        if len(field.choices) == 1 and is_required:
            return field.choices[0]
        if field.properties:
            return self._read_fields(field, [], key) or ({} if is_required else None)
        label = escape_markdown(name) + ("" if is_required else " (optional)")
        options: dict[str, Any] = {"key": key, "help": escape_markdown(field.description) or None}
        first = 0 if is_required else None
        if choices := listed or field.choices or ([True, False] if field.type == "boolean" else []):
            return st.selectbox(label, choices, first, format_func=_format_choice, **options)
        if field.type == "string" and field.suggestions:
            suggested = [str(each) for each in field.suggestions]
            typed: str | None = st.selectbox(label, suggested, first, accept_new_options=True, **options)
            return typed
        if field.type == "string":
            return st.text_input(label, **options) or ("" if is_required else None)
        if field.type == "integer":
            start = int(field.minimum or 0) if is_required else None
            number: int | None = st.number_input(label, value=start, step=1, **options)
            return number
        text = st.text_input(label, placeholder=f"{field.type or 'any value'}, as JSON", **options).strip()
        try:
            return parse_json_object(f'{{"value": {text}}}', name)["value"] if text else None
        except BadInput:
            self._problems.append(f'{name}: expected JSON, such as 2.5, "text" or [1, 2].')
            return None


def _format_choice(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
