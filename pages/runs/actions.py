"""The controls on a run's page (resume, copy, label, archive, delete), and its tags and lineage."""

from html import escape

import streamlit as st

from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import queue_formatting
from rollboard.backend.schemas.queue import MAX_NOTE_CHARACTERS, MAX_TAGS
from rollboard.backend.schemas.runs import Relative, Run
from rollboard.pages.components.navigation import go_to_later, link, render_link
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client

_CHILDREN_SHOWN = 10


def resume_button(run: Run) -> None:
    """Draw the button that resumes or restarts the run, if it can be."""
    if run.resumes_from is None:
        return
    restart = "Start again" if run.attempt else "Queue again"
    label = f"Resume from step {run.resumes_from}" if run.resumes_from else restart
    if st.button(label, type="primary", icon=":material/play_arrow:"):
        try:
            client().resume(run.id)
        except BadInput as error:
            st.session_state["run-refusal"] = str(error)
        st.rerun()


def show_menu(run: Run) -> None:
    """Draw the Manage menu. Its contents are drawn only while it is open."""
    with st.popover("Manage", icon=":material/tune:", key=f"manage-{run.id}", on_change="rerun") as opened:
        if opened.open:
            _show_copy_links(run)
            _show_label_form(run)
            if run.is_finished:
                _show_removal_buttons(run)


def show_about(run: Run) -> None:
    """Draw the run's tags, sweep, lineage and note, and why a resume was just refused, if one was."""
    if refusal := st.session_state.pop("run-refusal", None):
        notice("bad", "That was not done", refusal)
    parts = ['<span class="rb-chip rb-neutral">archived</span>'] if run.archived else []
    parts += [f'<span class="rb-chip">{escape(tag)}</span>' for tag in run.tags]
    if run.sweep:
        parts.append(f"<span>Part of {render_link('a sweep', 'sweep', id=run.sweep)}</span>")
    if run.ancestors:
        parts.append(f"<span>From {' ← '.join(map(_render_relative, run.ancestors))}</span>")
    if run.children:
        more = f" and {len(run.children) - _CHILDREN_SHOWN} more" * (len(run.children) > _CHILDREN_SHOWN)
        parts.append(
            f"<span>Led to {', '.join(map(_render_relative, run.children[:_CHILDREN_SHOWN]))}{more}</span>"
        )
    if run.note:
        parts.append(f'<div class="rb-note">{escape(run.note)}</div>')
    if parts:
        st.html(f'<div class="rb-about">{"".join(parts)}</div>')


def _render_relative(each: Relative) -> str:
    name = (
        f"{escape(each.name)}, now deleted"
        if each.is_deleted
        else render_link(each.name, "run", id=each.run_id)
    )
    return f'{name} <span class="rb-muted">({escape(queue_formatting.describe_relation(each))})</span>'


def _show_copy_links(run: Run) -> None:
    if run.provenance.get("source") == "inspector" or run.source in ("import", "attached"):
        return
    if run.status == "queued" and not run.attempt:
        link("launch", "Edit its settings", "edit", edit=run.id)
    link("launch", "Clone: a new run with these settings", "content_copy", clone=run.id)
    if names := [each.name for each in run.checkpoints if run.is_finished or each.name != "trained"]:
        link(
            "launch", "Branch: train on from a checkpoint", "call_split", branch=run.id, checkpoint=names[-1]
        )


def _show_label_form(run: Run) -> None:
    with st.form(f"labels-{run.id}", border=False, width=380):
        name = st.text_input("Name", run.name)
        tags = st.multiselect(
            "Tags",
            run.tags,
            run.tags,
            accept_new_options=True,
            max_selections=MAX_TAGS,
            placeholder="Type a tag",
        )
        note = st.text_area("Note", run.note, max_chars=MAX_NOTE_CHARACTERS)
        if st.form_submit_button("Save"):
            try:
                client().label(run.id, name=name, tags=tags, note=note)
                st.rerun()
            except BadInput as error:
                notice("bad", "Not saved", str(error))


def _show_removal_buttons(run: Run) -> None:
    with st.container(horizontal=True):
        if st.button("Unarchive" if run.archived else "Archive", icon=":material/inventory_2:"):
            client().label(run.id, archived=not run.archived)
            st.rerun()
        if st.button("Delete", icon=":material/delete:"):
            _confirm_delete(run)


@st.dialog("Delete this run?")
def _confirm_delete(run: Run) -> None:
    checkpoints = queue_formatting.pluralize(len(run.checkpoints), "checkpoint")
    notice("bad", run.name, f"Its curves, episodes, exports and {checkpoints} will be gone for good.")
    if st.button("Delete for good", type="primary", icon=":material/delete:"):
        try:
            client().delete(run.id, confirm=run.id)
            go_to_later("runs")
            st.rerun()
        except BadInput as error:
            notice("warning", "It was not deleted", str(error))
