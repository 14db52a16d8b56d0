"""The choice of engine on the launch form."""

from typing import Any

import streamlit as st

from rollboard.backend.config.building import Values, flatten
from rollboard.backend.config.engines import ENGINES
from rollboard.backend.config.sweeps import format_value
from rollboard.pages.components import linked
from rollboard.pages.components.spec_form import FIELDS, SpecForm
from rollboard.pages.components.widgets import notice

_TITLES = {"trl": "TRL", **{name: each.title for name, each in ENGINES.items()}}


def show_picker(default: str = "trl") -> str:
    chosen = st.segmented_control(
        "Engine",
        list(_TITLES),
        required=True,
        format_func=_TITLES.__getitem__,
        help=f"{FIELDS['engine'].description} (`engine`)",
        **linked.choice("engine", list(_TITLES), default),
    )
    return chosen or default


def describe(name: str | None) -> None:
    if name in ENGINES:
        st.caption(ENGINES[name].description)


def fixed_settings(form: SpecForm) -> dict[str, Any]:
    """Return the settings that the chosen engine leaves no choice in, which get no widget."""
    return ENGINES[name].fixed if (name := form.values.get("engine")) in ENGINES else {}


def replaced_settings(name: str | None, start: Values) -> dict[str, Any]:
    """Return the engine's fixed values for the settings that `start`, a recipe or a run, has otherwise."""
    if name not in ENGINES or name == start.get("engine"):
        return {}
    own = flatten(start)
    return {
        setting: value
        for setting, value in ENGINES[name].fixed.items()
        # The form holds a typed decimal as text.
        if own.get(setting, value) not in (value, format_value(value))
    }


def show_replaced(name: str | None, start: Values, whose: str) -> None:
    """Name the settings of `start` that the engine does not take. `whose` says where they came from."""
    if name not in ENGINES:
        return
    own = flatten(start)
    lines = [
        f"{setting} is {format_value(value)}, not {format_value(own[setting])}"
        for setting, value in replaced_settings(name, start).items()
    ]
    lines += [f"{setting} is for TRL only" for setting in own if setting.startswith("trl.")]
    if own.get("trl"):  # As typed: JSON text.
        lines.append("Other GRPOConfig fields are for TRL only")
    if lines:
        notice("warning", f"{ENGINES[name].title} does not take all of {whose} settings", "\n".join(lines))
