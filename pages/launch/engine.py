"""The choice of engine on the launch form."""

from typing import Any

import streamlit as st

from rollboard.backend.config.engines import ENGINES
from rollboard.pages.components import linked
from rollboard.pages.components.spec_form import FIELDS, SpecForm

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
