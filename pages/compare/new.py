"""Starting an evaluation from the compare page, on the cases of a run that is shown there."""

from typing import Any

import streamlit as st

from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.widgets import notice, policy_choices
from rollboard.pages.data.connection import client


def show(runs: list[Run]) -> None:
    specs = {run.id: spec for run in runs if (spec := run.own_spec)}
    if not specs:
        link("launch", "Choose a task and policies to evaluate", "play_arrow", kind="eval")
        return
    by_id = {run.id: run for run in runs}
    with st.container(width=460):
        like = by_id[st.selectbox("On the cases of", list(specs), format_func=lambda each: by_id[each].name)]
        choices = policy_choices(like)
        policies = st.multiselect(
            "Policies to play",
            list(choices),
            format_func=lambda each: choices.get(each, each),
            accept_new_options=True,
            help="Choose, or type a model's name or an OpenAI-compatible server as `http://host:8000/v1#MODEL`.",
            key=f"new-policies-{like.id}",
        )
        episodes = st.number_input(
            "Most cases", 1, value=specs[like.id].evaluation.episodes, placeholder="All"
        )
        keeps = st.checkbox("Show them beside the runs chosen now", True)
        if st.button("Play and compare", type="primary", disabled=not policies, width="stretch"):
            try:
                started = client().submit(_values(like, policies, episodes))
                go_to("compare", run=[*(by_id if keeps else ()), started.id])
            except BadInput as error:
                notice("bad", "It cannot start", str(error))
        link("launch", "Or another task, or other settings", "tune", kind="eval", task=like.task)


def _values(like: Run, policies: list[str], episodes: int | None) -> dict[str, Any]:
    """The run's own settings, so that the cases, the prompts and the limits are the same."""
    values = like.spec.model_dump(mode="json", exclude={"name", "trl"})
    evaluation = {"policies": policies, "episodes": episodes, "fallback": None, "api_key_variable": None}
    return {**values, "kind": "eval", "evaluation": values["evaluation"] | evaluation}
