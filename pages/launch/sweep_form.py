"""The part of the launch form that turns one run into a sweep."""

from typing import Any

import streamlit as st

from rollboard.backend.config.sweeps import format_value, parse_grid
from rollboard.pages.components.spec_form import FIELDS

_NOT_VARIED = ("seed", "name", "kind", "task", "preset", "trl", "evaluation.policies", "definition.")


def show(values: dict[str, Any]) -> tuple[str, list[str]] | None:
    """Draw the sweep's widgets. Return the seeds and the grid's lines as typed, or None for a single run.

    `values` are the form's settings, which give each varied setting its first value.
    """
    wanted = st.toggle(
        "Sweep: run a grid of settings, each with several seeds", "sweep" in st.query_params, key="is-sweep"
    )
    if not wanted:
        return None
    with st.container(border=True):
        with st.container(horizontal=True):
            names = [name for name in FIELDS if not name.startswith(_NOT_VARIED)]
            varied = st.multiselect(
                "Settings to vary", names, key="varied", placeholder="Such as grpo.learning_rate"
            )
            seeds = st.text_input("Seeds", "0, 1, 2", width=200)
        lines = []
        for name in varied:
            first = st.session_state.setdefault(f"first-{name}", format_value(values.get(name)))
            typed = st.text_input(
                f"Values of `{name}`", first, key=f"grid-{name}", help="With commas between them."
            )
            lines.append(f"{name}={typed}")
    return seeds, lines


def parse_sweep(seeds: str, lines: list[str]) -> dict[str, Any]:
    """Turn what `show` returned into a spec's `sweep` section."""
    return {"seeds": seeds.replace(",", " ").split() or None, "grid": parse_grid(lines)}
