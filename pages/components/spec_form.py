"""Widgets for a spec's settings. Their kinds, help and defaults all come from the spec."""

from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from rollboard.backend.config.building import Values, build_spec, flatten, spec_fields
from rollboard.backend.schemas.runs import TaskInfo

FIELDS = dict(spec_fields())
_COLUMNS = 3
_ACRONYMS = {"api": "API", "json": "JSON", "url": "URL", "vllm": "vLLM"}


class SpecForm:
    """Widgets are keyed by task, preset and default, so a change to any of them loads new values."""

    def __init__(self, task: TaskInfo, preset: str, start: Values | None = None, origin: str = "") -> None:
        """`start` is another run's settings or a recipe's, which `origin` names."""
        self.task = task
        self.values: dict[str, Any] = {"task": task.name, "preset": preset}
        spec = build_spec(start or self.values, task.presets)
        self._defaults, self.trl, self.origin = flatten(spec.model_dump()), spec.trl, origin
        self._prefix = f"{task.name}-{preset}{origin}"

    def prefer(self, name: str, default: Any) -> None:
        self._defaults[name] = default

    def default(self, name: str) -> Any:
        return self._defaults[name]

    def grid(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _COLUMNS):
            row = st.columns(_COLUMNS, vertical_alignment="bottom")
            for column, name in zip(row, names[start : start + _COLUMNS], strict=False):
                with column:
                    self.field(name)

    def field(self, name: str, label: str = "", choices: Sequence[str] = ()) -> None:
        field, value = FIELDS[name], self._defaults[name]
        words = name.rpartition(".")[2].capitalize().split("_")
        label = label or " ".join(_ACRONYMS.get(word.lower(), word) for word in words)
        options: dict[str, Any] = {
            "key": f"{self._prefix}-{name}-{value}",
            "help": f"{field.description} (`{name}`)",
        }
        kinds = {field.annotation, *get_args(field.annotation)}
        if get_origin(field.annotation) is Literal:
            choices = choices or get_args(field.annotation)
            place = choices.index(value) if value in choices else 0
            self.values[name] = st.selectbox(label, choices, place, **options)
        elif bool in kinds:
            self.values[name] = st.toggle(label, value, **options)
        elif int in kinds:
            self.values[name] = st.number_input(label, value=value, step=1, **options)
        elif get_origin(field.annotation) is list:
            text = st.text_input(label, ", ".join(value), **options)
            self.values[name] = text.replace(",", " ").split()
        else:
            # Decimals are typed as text too: a number box would round 5e-6 and step it by 0.01.
            text = st.text_input(
                label, f"{value:.15g}" if isinstance(value, float) else value or "", **options
            )
            self.values[name] = text.strip() or None
