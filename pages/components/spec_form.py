"""Form widgets generated from the run spec.

A setting's type picks its widget, its description becomes the help, and its default comes from the task's
preset. So a setting that is added to a section of the spec needs no form code. Settings go by their dotted
names, such as `grpo.learning_rate`, which are the keys of `FIELDS`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import Values, build_spec, flatten, spec_fields
from rollboard.backend.config.files import parse_json_object
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.runs import TaskInfo
from rollboard.pages.components.widgets import as_typed, grid_cells, scripted_policies
from rollboard.pages.data.connection import client, fetch_cached

FIELDS = dict(spec_fields())
_ACRONYMS = {"api": "API", "json": "JSON", "url": "URL", "vllm": "vLLM"}


@dataclass
class _Widget:
    """What the session remembers of a setting's widget, to tell whether the user has changed it."""

    key: str
    default: Any
    first_value: Any
    is_changed: bool = False


class SpecForm:
    """Draws widgets for a spec's settings, and collects what was entered in `values`, by dotted name.

    Make a new one on each draw, then call `field` or `grid` for the settings to offer. Entries are not
    validated here: the runner checks the finished spec. Widgets are keyed by task, preset, origin and
    default, so a change to any of them loads new values.

    Submit `given`, as a command would, so that the preset can give way to it. Then pass the spec that the
    runner made of it to `follow`, which shows the outcome in the other widgets.
    """

    def __init__(self, task: TaskInfo, preset: str, start: Values | None = None, origin: str = "") -> None:
        """Take the defaults from `start` (another run's settings, or a recipe's), else from the preset.

        `origin` names where `start` came from.
        """
        self.task = task
        self.values: dict[str, Any] = {"task": task.name, "preset": preset}
        spec = build_spec(start or self.values, task.presets)
        self._defaults, self.trl, self.origin = flatten(spec.model_dump()), spec.trl, origin
        self._prefix = f"{task.name}-{preset}{origin}"
        self._widgets: dict[str, _Widget] = st.session_state.setdefault(f"{self._prefix} widgets", {})
        self._resolved: dict[str, Any] = st.session_state.setdefault(f"{self._prefix} resolved", {})
        self._own_defaults: set[str] = set()
        self._untouched: set[str] = set()

    @property
    def given(self) -> dict[str, Any]:
        """`values`, without the settings whose widgets only show what the preset or the runner chose."""
        return {name: value for name, value in self.values.items() if name not in self._untouched}

    def follow(self, spec: RunSpec) -> None:
        """Draw the page again if `spec` differs from what an untouched widget shows. Call this last."""
        resolved = flatten(spec.model_dump())
        is_stale = any(self._widgets[name].default != resolved[name] for name in self._untouched)
        given = self.given
        self._resolved.clear()
        self._resolved.update({name: value for name, value in resolved.items() if name not in given})
        if is_stale:
            st.rerun()

    def set_default(self, name: str, default: Any) -> None:
        """Replace a setting's default, which then counts as given. Call this before drawing its widget."""
        self._defaults[name] = default
        self._own_defaults.add(name)

    def default(self, name: str) -> Any:
        return self._defaults[name]

    def grid(self, names: Sequence[str]) -> None:
        """Draw the settings' widgets, three to a row."""
        for name, cell in zip(names, grid_cells(3, vertical_alignment="bottom"), strict=False):
            with cell:
                self.field(name)

    def field(self, name: str, label: str = "", choices: Sequence[str] = ()) -> None:
        """Draw one setting's widget and record its value. `choices` narrows those of a Literal setting."""
        widget = self._widgets.get(name)
        if widget and widget.key not in st.session_state:  # It was hidden, or the page was left.
            widget = None
        default = self._defaults[name]
        if widget and widget.is_changed:
            default = widget.default
        elif name not in self._own_defaults:
            default = self._resolved.get(name, default)
        key = f"{self._prefix}-{name}-{default}"
        self._draw(name, default, key, label, choices)
        if widget is None or widget.key != key:
            widget = self._widgets[name] = _Widget(key, default, self.values[name])
        widget.is_changed |= self.values[name] != widget.first_value
        if not (widget.is_changed or name in self._own_defaults):
            self._untouched.add(name)

    def _draw(self, name: str, value: Any, key: str, label: str, choices: Sequence[str]) -> None:
        field = FIELDS[name]
        words = name.rpartition(".")[2].capitalize().split("_")
        label = label or " ".join(_ACRONYMS.get(word.lower(), word) for word in words)
        options: dict[str, Any] = {"key": key, "help": f"{field.description} (`{name}`)"}
        kinds = {field.annotation, *get_args(field.annotation)}
        if name == "warm_start.source":
            sources = _warm_start_sources(self.task)
            listed = list(dict.fromkeys([*sources, value]))
            self.values[name] = st.selectbox(
                "Source (choose, or type a file's path)",
                listed,
                listed.index(value),
                format_func=lambda each: sources.get(each, each),
                accept_new_options=True,
                **options,
            )
        elif name in ("dataset.template", "judge.rubric"):
            self.values[name] = st.text_area(label, value or "", **options) or None
        elif get_origin(field.annotation) is Literal:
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
        elif get_origin(field.annotation) is dict:
            text = st.text_input(label, json.dumps(value) if value else "", placeholder="JSON", **options)
            try:
                self.values[name] = parse_json_object(text, name)
            except BadInput as error:
                st.text(str(error))
                self.values[name] = text  # The runner refuses it, so the run cannot start.
        else:
            # Decimals are typed as text too: a number box would round 5e-6 and step it by 0.01.
            text = st.text_input(label, as_typed(value), **options)
            self.values[name] = text if text.strip() else None


def _warm_start_sources(task: TaskInfo) -> dict[str, str]:
    """Return the sources to offer, as labels by value. Any other, such as a file's path, is typed."""
    functions = [name for file in client().tasks_folder().files for name in file.policies]
    runs = {
        run.id: f"{run.name} ({run.id}): its successful episodes"
        for run in fetch_cached(Client.runs)
        if run.is_finished and run.step and run.task == task.name
    }
    return {name: name for name in ("none", *scripted_policies(task), *functions)} | runs
