"""The part of the launch form that turns one run into a sweep."""

from typing import Any

import streamlit as st

from rollboard.backend.config.sweeps import format_value, parse_grid
from rollboard.pages.components import linked
from rollboard.pages.components.spec_form import FIELDS, SpecForm

_NOT_VARIED = ("seed", "name", "kind", "task", "preset", "trl", "evaluation.policies", "definition.")


def show(form: SpecForm) -> tuple[str, list[str]] | None:
    """Draw the sweep's widgets. Return the seeds and the grid's lines as typed, or None for a single run.

    The form's values give each varied setting its first one.
    """
    if not st.toggle("Sweep: run a grid of settings, each with several seeds", **linked.flag("sweep")):
        return None
    with st.container(border=True):
        with st.container(horizontal=True):
            names = [name for name in FIELDS if not name.startswith(_NOT_VARIED)]
            hint = "Such as grpo.learning_rate"
            varied = st.multiselect(
                "Settings to vary", names, placeholder=hint, **form.kept("varied", [], "default")
            )
            seeds = st.text_input("Seeds", width=200, **form.kept("seeds", "0, 1, 2"))
        lines = []
        for name in varied:
            options = form.kept(f"grid {name}", format_value(form.values.get(name)))
            typed = st.text_input(f"Values of `{name}`", help="With commas between them.", **options)
            lines.append(f"{name}={typed}")
    return seeds, lines


def parse_sweep(seeds: str, lines: list[str]) -> dict[str, Any]:
    """Turn what `show` returned into a spec's `sweep` section."""
    return {"seeds": seeds.replace(",", " ").split() or None, "grid": parse_grid(lines)}
