"""The Task tab: the fields of a task definition, beside a live preview of its prompt."""

from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.config.definition import TaskDefinition, prompt_fields
from rollboard.backend.config.files import dump_yaml
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.action_schema import parse_schema
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.inspector import Preview
from rollboard.pages.components import conversation
from rollboard.pages.components.drafts import draft
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import as_typed, hashed_key, linked_tabs, notice
from rollboard.pages.data.connection import client, redraw_on_change
from rollboard.pages.endpoint import task_lists
from rollboard.pages.endpoint.state import Inspection


class _Editor:
    """Widgets for the definition's fields. Each reads and writes its own entry in `inspection.edits`."""

    def __init__(self, inspection: Inspection) -> None:
        self._inspection, self._edits = inspection, inspection.edits

    def _options(self, name: str) -> dict[str, Any]:
        description = TaskDefinition.model_fields[name].description
        key = hashed_key(
            self._inspection.key(name), self._inspection.drafted[name]
        )  # A new draft reloads it.
        return {"key": key, "help": f"{description} (`definition.{name}`)"}

    def text_area(self, name: str, label: str, height: int) -> None:
        self._edits[name] = st.text_area(label, self._edits[name] or "", height, **self._options(name))

    def text_input(self, name: str, label: str, placeholder: str = "") -> None:
        """Draw a one-line text box. Decimals use it too, since a number box would round them."""
        text = as_typed(self._edits[name])
        typed = st.text_input(label, text, placeholder=placeholder, **self._options(name))
        self._edits[name] = typed.strip() or None

    def integer_input(self, name: str, label: str) -> None:
        self._edits[name] = st.number_input(label, value=self._edits[name], step=1, **self._options(name))

    def selectbox(self, name: str, label: str, choices: list[str]) -> None:
        self._edits[name] = st.selectbox(
            label, choices, choices.index(self._edits[name]), **self._options(name)
        )

    def field_picker(self, name: str, label: str, known: list[str], default: list[str]) -> None:
        """Draw a picker of observation fields.

        If the prompt's fields are left at their default, None is stored. The default rule then stays in
        force, and also covers fields that appear later.
        """
        chosen = default if self._edits[name] is None else self._edits[name]
        choices = list(dict.fromkeys([*known, *chosen]))
        picked = st.multiselect(label, choices, chosen, accept_new_options=True, **self._options(name))
        self._edits[name] = None if picked == default and name == "fields" else picked


def show(inspection: Inspection, header: DeltaGenerator) -> None:
    """Draw the tab. The Train button goes in `header`, where it is in view from every tab."""
    if (spec := inspection.overview.spec).definition is None:
        st.caption("A bundled task brings its own prompt, scenarios and rewards.")
        if _train_button(inspection, header):
            draft("launch")["endpoints"] = {spec.task: spec.endpoint}
            go_to("launch", task=spec.task)
        return
    form, preview = st.columns([3, 2], gap="large")
    with form:
        if inspection.preflight is None:
            st.caption("A run chooses what you leave as it is. Run the Preflight tab's checks to see how.")
        _offer_proposal(inspection)
        _show_form(inspection)
    with preview, st.container(border=True):
        try:
            definition = {**inspection.edits, **task_lists.parse_lists(inspection.edits)}
            values = {"task": inspection.values["task"], "definition": definition}
            _show_preview(inspection, values, header)
        except BadInput as error:
            inspection.invalid = str(error)
            notice("bad", "Fix this first", str(error))


def _offer_proposal(inspection: Inspection) -> None:
    if inspection.proposed:
        verdict = formatting.preflight_verdict(inspection.preflight) if inspection.preflight else ""
        notice("neutral", f"A model proposed {', '.join(inspection.proposed)}", f"Read it first. {verdict}.")
    with st.expander("Have a model propose the task"), st.form("proposal", border=False):
        server = st.text_input("Its server", placeholder="http://127.0.0.1:8000/v1#MODEL").strip()
        variable = st.text_input(
            "The runner's environment variable with its API key, if it needs one"
        ).strip()
        st.caption("It is sent the schemas and a few random turns, and fills in what you have left as it is.")
        if not st.form_submit_button("Propose"):
            return
        try:
            with st.spinner("Asking the model, and checking its proposal", show_time=True):
                proposal = client().propose(inspection.without_proposal(), server, variable or None)
                overview = client().overview(add_choices(proposal.values, proposal.preflight.choices))
        except BadInput as error:
            notice("bad", "Nothing was proposed", str(error))
            return
    inspection.take(proposal, overview)
    st.rerun()


def _show_form(inspection: Inspection) -> None:
    editor, overview = _Editor(inspection), inspection.overview
    declared = parse_schema(overview.description.schemas.get("observation", {})).properties
    known = [
        name
        for name in {**(overview.description.first_observation or {}), **declared}
        if name not in ("done", "reward")
    ]
    default = prompt_fields(TaskDefinition(), known)
    prompt, scenarios, rewards = linked_tabs("part", ["Prompt", "Scenarios", "Success and reward"])
    with prompt:
        editor.text_area("system", "System prompt", 190)
        editor.field_picker("fields", "Observation fields in the prompt", known, default)
        editor.text_area("template", "Template", 150)
        editor.field_picker("shown_once", "Fields whose text is not repeated", known, [])
        editor.integer_input("history", "Earlier turns in the prompt")
    with scenarios:
        task_lists.edit_scenarios(inspection)
        editor.integer_input("max_turns", "Turn limit")
        editor.field_picker("unstable_fields", "Fields that may differ in a replay", known, [])
        task_lists.edit_actions(inspection)
    with rewards:
        editor.text_input("success", "Success", 'observation.status == "won"')
        with st.container(horizontal=True):
            editor.text_input("reward_weight", "Environment's weight")
            editor.text_input("invalid_penalty", "Invalid action penalty")
            editor.text_input("turn_penalty", "Turn penalty")
        with st.container(horizontal=True):
            editor.text_input("success_bonus", "Success bonus")
            editor.text_input("clip_min", "Clip below", "no limit")
            editor.text_input("clip_max", "Clip above", "no limit")
        with st.container(horizontal=True):
            editor.selectbox("raised_errors", "If the environment raises", ["unscored", "invalid"])
            editor.selectbox("null_rewards", "A null reward is", ["auto", "unpaid", "failed"])
        task_lists.edit_bonuses(inspection, default)


def _train_button(inspection: Inspection, header: DeltaGenerator) -> bool:
    return inspection.overview.problem is None and header.button(
        "Train", type="primary", icon=":material/play_arrow:", help="Opens the training settings."
    )


def _first_observation(inspection: Inspection, values: dict[str, Any]) -> JsonObject:
    """Return what the first case begins with. The server is asked only when that case has changed."""

    def case_of(definition: dict[str, Any]) -> str:
        return repr([definition["scenarios"][0].get(name) for name in ("reset", "train_seeds")])

    known, overview = inspection.first_observations, inspection.overview
    known.setdefault(case_of(inspection.drafted), overview.description.first_observation or {})
    if (case := case_of(values["definition"])) not in known:
        fresh = client().overview(values)
        if fresh.problem is not None and overview.problem is None:
            raise BadInput(fresh.problem)
        known[case], overview.problem = fresh.description.first_observation or {}, fresh.problem
    return known[case]


def _show_preview(inspection: Inspection, values: dict[str, Any], header: DeltaGenerator) -> None:
    """Preview the task, and keep `values` as the last valid settings. Raises BadInput if they are not."""

    def fetch() -> Preview:
        return client().preview(values, sample, inspection.session)

    sample = _first_observation(inspection, values)
    preview = fetch()
    inspection.values, inspection.invalid = values, None
    own = inspection.own_values()
    if _train_button(inspection, header):
        draft("launch").update(url_task=(preview.task, own), url_choices={})
        go_to("launch", task=preview.task.name)
    with st.container(horizontal=True):
        is_evaluated = st.button(
            "Evaluate random",
            help="Plays the random policy on the held-out cases.",
            disabled=inspection.overview.problem is not None,
        )
        st.download_button(
            "Save as YAML",
            dump_yaml(own),
            "task.yaml",
            "application/yaml",
            icon=":material/download:",
        )
    if is_evaluated:
        with st.spinner("Checking the endpoint"):
            asked = {**own, "kind": "eval", "evaluation": {"policies": ["random"]}}
            run = submit_once(asked, lambda key: client().submit(asked, key=key))
        go_to("run", id=run.id)
    counts = preview.task.scenarios
    st.caption(
        f"{counts['train']} training, {counts['validation']} validation and {counts['held_out']} held-out "
        "cases."
    )
    st.markdown(
        "**The prompt**, " + ("for the Play tab's episode" if inspection.session else "for the first case")
    )
    if preview.problem:
        notice("bad", "It cannot be made", preview.problem)
        return
    count = "Counting tokens" if preview.is_counting else f"{preview.tokens} tokens"
    st.text(preview.why_no_count or f"{count} for {inspection.overview.spec.model}")
    with st.container(height=440, border=False):
        for message in preview.messages:
            conversation.show_message(message["role"], message["content"], message["role"] == "assistant")
    if preview.is_counting:
        redraw_on_change(preview, fetch, 1)
