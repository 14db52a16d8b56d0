"""The endpoint page's frame: the connection form, the row of tabs, and the Preflight and Schemas tabs."""

import json
from typing import Any

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.config.building import overlay
from rollboard.backend.config.files import parse_json_object, parse_spec
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import is_address
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.endpoints import Description
from rollboard.pages.components import choices, preflight_report
from rollboard.pages.components.drafts import draft, link_draft
from rollboard.pages.components.widgets import intro_cards, linked_tabs, notice, title
from rollboard.pages.data.connection import client
from rollboard.pages.endpoint import session, task_editor
from rollboard.pages.endpoint.state import Inspection

_DRAFT_OPTION = "A task drafted from its schema"
_INTRODUCTION = {
    ":material/touch_app: Play it": "Reset, step by hand or by any policy, and read every frame.",
    ":material/fact_check: Check it": "In seconds: does it replay, do seeds matter, does junk pay?",
    ":material/model_training: Train on it": "A prompt and a parser are drafted from its schema.",
}


def show() -> None:
    title("Endpoint", ["Inspect an OpenEnv server, check it, and make a task of it with no code"])
    _show_connection_form()
    link_draft("endpoint")
    inspection: Inspection | None = draft("endpoint").get("inspection")
    if inspection is None:
        intro_cards(_INTRODUCTION)
        st.caption("No server yet? `rollboard env serve bank` starts one at 127.0.0.1:8000.")
        return
    header = _show_server_summary(inspection)
    play, check, task, schemas_tab = linked_tabs("tab", ["Play", "Preflight", "Task", "Schemas"])
    with task:  # First, since the other tabs use its settings.
        task_editor.show(inspection, header)
    with play:
        session.show(inspection)
    with check:
        _show_preflight(inspection)
    with schemas_tab:
        _show_schemas(inspection.overview.description)


def _show_connection_form() -> None:
    """Draw the form, and connect when it is submitted.

    A link only fills in the address: the runner connects to nothing without a click.
    """
    known: Inspection | None = draft("endpoint").get("inspection")
    # Each connection gives the widgets new keys, so that a token is not sent on to the next server.
    generation = known.id if known else ""
    with st.form("connection", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        url = st.text_input(
            "URL",
            st.query_params.get("url") or (known.overview.description.url if known else ""),
            placeholder="127.0.0.1:8000, https://host/prefix or huggingface.co/spaces/owner/name",
            key=f"url-{generation}",
            max_chars=500,
        ).strip()
        bundled = [each.name for each in client().known_tasks() if each.takes_endpoint]
        task = st.selectbox("Play it as", [_DRAFT_OPTION, *bundled], width=260)
        with st.popover("Options", icon=":material/tune:"):
            token = st.text_input(
                "Token",
                type="password",
                autocomplete="off",
                key=f"token-{generation}",
                help="For a private server. The runner keeps it for this URL, in a private file.",
            )
            reset = st.text_input(
                "Reset arguments that it requires", placeholder='{"level": 2}', key=f"reset-{generation}"
            )
            file = st.file_uploader(
                "A task file to go on editing",
                ["yaml", "yml", "json"],
                max_upload_size=1,
                key=f"file-{generation}",
            )
        is_clicked = st.form_submit_button(
            "Connect", type="secondary" if known else "primary", icon=":material/cable:"
        )
    if not is_clicked:
        return
    try:
        saved = parse_spec(file.getvalue(), file.name) if file else {}
        values: dict[str, Any] = {key: saved[key] for key in ("task", "definition") if key in saved}
        url = url or str(values.get("task") or "")
        if not url:
            raise BadInput("Give the server's URL.")
        url = url if is_address(url) else f"http://{url}"
        values = {**values, "task": url} if task == _DRAFT_OPTION else {"task": task, "endpoint": url}
        arguments = parse_json_object(reset, "Reset arguments") if task == _DRAFT_OPTION else {}
        with st.spinner("Connecting"):
            _connect(_with_reset(values, arguments), url, token.strip(), known, keeps_edits=not file)
    except BadInput as error:
        notice("bad", "This cannot be connected to", str(error))
    else:
        st.rerun()


def _with_reset(values: dict[str, Any], arguments: JsonObject) -> dict[str, Any]:
    """Add reset arguments to each scenario, which keeps its name and its seeds."""
    if not arguments:
        return values
    try:
        given = (values.get("definition") or {}).get("scenarios") or [{}]
        scenarios = [each | {"reset": (each.get("reset") or {}) | arguments} for each in given]
    except (AttributeError, TypeError):
        return values  # The runner says what is wrong with the file.
    return overlay(values, {"definition": {"scenarios": scenarios}})


def _connect(
    values: dict[str, Any], url: str, token: str, known: Inspection | None, keeps_edits: bool
) -> None:
    if token:
        client().change_token(url, token, values)
    overview, given = client().overview(values), values
    if known and known.session:
        client().close_session(known.session)
    definition = overview.spec.definition
    if definition is not None:
        values = {"task": overview.spec.task, "definition": definition.model_dump()}
    inspection = Inspection(overview, values, definition.model_dump() if definition else {}, given)
    if keeps_edits and known and definition and known.overview.spec.task == overview.spec.task:
        inspection.keep_edits_of(known)
    draft("endpoint")["inspection"] = inspection
    st.query_params["url"] = overview.description.url


def _show_preflight(inspection: Inspection) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        is_clicked = st.button("Run the checks", type="primary", icon=":material/fact_check:")
        st.caption(
            "They play the Task tab's scenarios with no model, in under 30 s. Each launch runs them too."
        )
    if inspection.invalid:
        notice("bad", "The task cannot be checked. Fix it on the Task tab", inspection.invalid)
        return
    if is_clicked:
        with st.spinner("Checking", show_time=True):
            values = inspection.checked_values = inspection.own_values()
            inspection.preflight = client().preflight(values)
            if chosen := inspection.preflight.choices:
                inspection.redraft(client().overview(add_choices(values, chosen)))
                st.rerun()  # The Task tab has been drawn already.
    if inspection.preflight is not None:
        if inspection.checked_values != inspection.own_values():
            notice("neutral", "The task has changed since these checks")
        preflight_report.show(inspection.preflight)
        choices.show(inspection.preflight.choices)


def _show_server_summary(inspection: Inspection) -> DeltaGenerator:
    """Draw the server's name and health. Return their row, which has room for a button."""
    overview = inspection.overview
    description = overview.description
    name, version = (description.metadata.get(key) for key in ("name", "version"))
    facts = [
        " ".join(str(each) for each in (name, version) if each),
        description.url,
        "" if overview.spec.definition else f"played as {overview.spec.task}",
        f"health: {description.health or 'no answer'}",
        f"{len(description.tools)} tools" if description.tools else "",
    ]
    with (row := st.container(horizontal=True, vertical_alignment="center")):
        notice("bad" if overview.problem else "good", " · ".join(filter(None, facts)), overview.problem or "")
        if overview.has_saved_token and st.button("Forget its token", icon=":material/key_off:"):
            client().change_token(description.url, None)
            overview.has_saved_token = False
            st.rerun()
    return row


def _show_schemas(description: Description) -> None:
    if description.tools:
        st.markdown("**Tools**")
        rows = (
            {"Tool": tool.name, "Description": tool.description, "Arguments": json.dumps(tool.input_schema)}
            for tool in description.tools
        )
        st.dataframe(pd.DataFrame(rows), hide_index=True)
    splits = {"splits": description.splits} if description.splits else {}
    documents = {
        **{
            f"{kind.capitalize()} schema": description.schemas.get(kind)
            for kind in ("action", "observation", "state")
        },
        "Metadata": {**description.metadata, **splits},
    }
    columns = [*st.columns(2), *st.columns(2)]
    for column, (heading, document) in zip(columns, documents.items(), strict=True):
        column.markdown(f"**{heading}**")
        if document:
            text = json.dumps(document, indent=2, ensure_ascii=False)
            column.code(text, language="json", wrap_lines=True, height=380)
        else:
            column.caption("The server publishes none.")
