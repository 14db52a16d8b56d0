"""Form widgets generated from the run spec.

A setting's type picks its widget, its description becomes the help, and its default comes from the task's
preset. So a setting that is added to a section of the spec needs no form code. Settings go by their dotted
names, such as `grpo.learning_rate`, which are the keys of `FIELDS`.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import Values, build_spec, flatten, spec_fields
from rollboard.backend.config.files import parse_json_object
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components.drafts import draft
from rollboard.pages.components.widget_values import on_edit, show_value
from rollboard.pages.components.widgets import as_typed, grid_cells, scripted_policies
from rollboard.pages.data.connection import client, fetch_cached

FIELDS = dict(spec_fields())
_ACRONYMS = {"api": "API", "json": "JSON", "url": "URL", "vllm": "vLLM"}


@dataclass
class _Widget:
    key: str
    value: Any  # What it shows.


class SpecForm:
    """Draws widgets for a spec's settings, and collects what was entered in `values`, by dotted name.

    Make a new one on each draw, then call `field` or `grid` for the settings to offer. Entries are not
    validated here: the runner checks the finished spec. What the user has typed is kept in the page's draft,
    for each task and origin, and stays whatever else changes. Every other widget shows its default.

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
        self._prefix = f"{task.name}{origin}"
        self.typed: dict[str, Any] = draft("launch").setdefault(f"typed {self._prefix}", {})
        self._resolved: dict[str, Any] = st.session_state.setdefault(
            f"{self._prefix}-{preset}-{spec.engine} resolved", {}
        )
        self._widgets: dict[str, _Widget] = st.session_state.setdefault("form-widgets", {})
        self._own_defaults: set[str] = set()
        self._untouched: dict[str, Any] = {}  # What each such widget shows.

    @property
    def given(self) -> dict[str, Any]:
        """`values`, without the settings whose widgets only show what the preset or the runner chose."""
        return {name: value for name, value in self.values.items() if name not in self._untouched}

    def follow(self, spec: RunSpec) -> None:
        """Draw the page again if `spec` differs from what an untouched widget shows. Call this last."""
        resolved, given = flatten(spec.model_dump()), self.given
        is_stale = any(shown != resolved[name] for name, shown in self._untouched.items())
        self._resolved.clear()
        self._resolved.update({name: value for name, value in resolved.items() if name not in given})
        if is_stale:
            st.rerun()

    def kept(self, name: str, default: Any, argument: str | Sequence[Any] = "value") -> dict[str, Any]:
        """Return the arguments of a widget showing what was typed as `name`, or the default.

        `argument` names the widget's own default, or is a select box's options. That default is given too,
        since a slow browser may skip the draw that sets the value.
        """
        slot, value = f"{self._prefix}-{name}", self.typed.get(name, default)
        widget = self._widgets.get(slot)
        if widget is None or widget.value != value or widget.key not in st.session_state:
            # A new widget. The browser may still send the old one's value, which nobody typed.
            widget = self._widgets[slot] = _Widget(f"{slot}-{secrets.token_hex(4)}", value)
        show_value(widget.key, value)

        def keep() -> None:
            if self._widgets[slot] is widget:
                self.typed[name] = widget.value = st.session_state[widget.key]

        options = {"key": widget.key, "on_change": on_edit(widget.key, keep)}
        if isinstance(argument, str):
            return options | {argument: value}
        index = argument.index(value) if value in argument else None
        return options | {"index": index}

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
        default = self._defaults[name]
        if name not in self._own_defaults:
            default = self._resolved.get(name, default)
        self._draw(name, default, label, choices)
        if name not in self.typed and name not in self._own_defaults:
            self._untouched[name] = default

    def _draw(self, name: str, value: Any, label: str, choices: Sequence[str]) -> None:
        field = FIELDS[name]
        words = name.rpartition(".")[2].capitalize().split("_")
        label = label or " ".join(_ACRONYMS.get(word.lower(), word) for word in words)
        kinds = {field.annotation, *get_args(field.annotation)}

        def showing(default: Any, argument: str | Sequence[Any] = "value") -> dict[str, Any]:
            return {"help": f"{field.description} (`{name}`)", **self.kept(name, default, argument)}

        if name == "warm_start.source":
            sources = _warm_start_sources(self.task)
            options = list(dict.fromkeys([*sources, self.typed.get(name, value)]))
            self.values[name] = st.selectbox(
                "Source (choose, or type a file's path)",
                options,
                format_func=lambda each: sources.get(each, each),
                accept_new_options=True,
                **showing(value, options),
            )
        elif name in ("dataset.template", "judge.rubric"):
            self.values[name] = st.text_area(label, **showing(value or "")) or None
        elif get_origin(field.annotation) is Literal:
            choices = choices or get_args(field.annotation)
            self.values[name] = st.selectbox(
                label, choices, **showing(value if value in choices else choices[0], choices)
            )
        elif bool in kinds:
            self.values[name] = st.toggle(label, **showing(value))
        elif int in kinds:
            # Only a box with no default of its own can be emptied.
            may_be_empty = type(None) in kinds and name != "steps"
            arguments: dict[str, Any] = showing(value) | ({"value": None} if may_be_empty else {})
            self.values[name] = st.number_input(label, step=1, **arguments)
        elif get_origin(field.annotation) is list:
            self.values[name] = st.text_input(label, **showing(", ".join(value))).replace(",", " ").split()
        elif get_origin(field.annotation) is dict:
            text = st.text_input(label, placeholder="JSON", **showing(json.dumps(value) if value else ""))
            try:
                self.values[name] = parse_json_object(text, name)
            except BadInput as error:
                st.text(str(error))
                self.values[name] = text  # The runner refuses it, so the run cannot start.
        else:
            # Decimals are typed as text too: a number box would round 5e-6 and step it by 0.01.
            text = st.text_input(label, **showing(as_typed(value)))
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
