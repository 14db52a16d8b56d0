"""A run's Export tab: start an export or an upload, follow it, and download the files."""

from functools import partial
from typing import Literal

import streamlit as st

from rollboard.backend.client.internal import archive_name
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.exports import Export
from rollboard.backend.schemas.runs import Checkpoint, Run
from rollboard.pages.components.widgets import notice
from rollboard.pages.data import downloads
from rollboard.pages.data.connection import client, is_runner_elsewhere, redraw_on_change

MAX_DOWNLOAD_BYTES = 200 * 10**6  # Streamlit holds a download in memory.
_POLL_SECONDS = 1.0
_KINDS = {"adapter": "Adapter", "merged": "Merged model", "model": "Whole model"}
_STATUS_LABELS = {"building": "Writing the files", "uploading": "Uploading"}

_METRIC_FORMATS: dict[Literal["csv", "parquet", "json"], str] = {
    "csv": "CSV",
    "parquet": "Parquet",
    "json": "TRL log history",
}


def show(run: Run) -> None:
    choices = [each for each in run.checkpoints if run.is_finished or each.name != "trained"]
    if choices:
        _show_model_exports(run, choices)
    _show_data_downloads(run)


def _show_model_exports(run: Run, choices: list[Checkpoint]) -> None:
    choices.sort(key=lambda each: (each.name != "trained", -each.step))
    form, results = st.columns([2, 3], gap="large")
    with form:
        _show_form(run, {each.name: f"{each.name} (step {each.step})" for each in choices})
    with results:
        exports = client().exports(run.id)
        if not exports:
            st.caption("An export holds the weights, the tokenizer and a model card with this run's results.")
        for export in exports:
            with st.container(border=True):
                _show_export(export)
        if not all(each.is_finished for each in exports):
            redraw_on_change(exports, lambda: client().exports(run.id), _POLL_SECONDS)


def _show_form(run: Run, labels: dict[str, str]) -> None:
    key = f"export-{run.id}"
    checkpoint = st.selectbox("Checkpoint", list(labels), format_func=labels.__getitem__, key=f"{key}-name")
    merged = (
        run.own_spec is not None
        and run.own_spec.tuning != "full"
        and st.toggle(
            "Merge into the base model",
            key=f"{key}-merged",
            help="An adapter is small and loads with PEFT. A merged model needs only transformers.",
        )
    )
    hub, public = None, False
    if st.toggle("Upload to the Hugging Face Hub", key=f"{key}-upload", help="With the runner's own token."):
        hub = st.text_input("Repository", placeholder="OWNER/NAME", key=f"{key}-hub").strip()
        public = st.checkbox("Public: anyone can read the weights and the card", key=f"{key}-public")
    if st.button("Export" if hub is None else "Export and upload", type="primary", key=key):
        try:
            client().export(run.id, checkpoint, merged=merged, hub=hub, public=public)
        except BadInput as error:
            notice("bad", "This cannot be exported", str(error))


def _show_export(export: Export) -> None:
    heading = f"{_KINDS[export.kind]} · {export.checkpoint}, step {export.step}"
    if not export.is_finished:
        notice("neutral", heading, f"{_STATUS_LABELS[export.status]}. It goes on if you leave this page.")
    elif export.error:
        notice("warning" if export.files else "bad", heading, export.error)
    else:
        uploaded = f"Uploaded to the {'public' if export.public else 'private'} repository {export.url}"
        notice("good", heading, uploaded if export.url else "Ready.")
    if not export.files:
        return
    size, name = f"{export.size / 1e6:,.1f} MB", archive_name(export)
    runner = client()
    if export.size <= MAX_DOWNLOAD_BYTES:
        st.download_button(
            f"Download ({size})",
            lambda: b"".join(runner.export_as_zip(export)),  # On a click, not on every draw.
            file_name=f"{name}.zip",
            mime="application/zip",
            icon=":material/download:",
            on_click="ignore",
            key=f"download-{name}",
        )
    else:
        st.link_button(f"Download ({size})", downloads.export_url(export), icon=":material/download:")
        st.caption("It is too large to hold in memory, so it is streamed. This command fetches it too:")
    merged = " --merged" if export.kind == "merged" else ""
    command = f"rollboard export {export.run_id}:{export.checkpoint}{merged} --to {name}"
    if is_runner_elsewhere():
        command += f"  # With ROLLBOARD_URL={runner.url} and its ROLLBOARD_TOKEN"
    st.code(command, language=None, wrap_lines=True)


def _show_data_downloads(run: Run) -> None:
    metrics, archive = st.columns(2, border=True)
    with metrics:
        st.markdown("**Metrics**")
        st.caption("A row for each step." if run.metric_names else "This run has none.")
        with st.container(horizontal=True):
            for kind, label in _METRIC_FORMATS.items():
                st.download_button(
                    label,
                    partial(client().metrics_file, run.id, kind),
                    f"{run.id}-metrics.{kind}",
                    icon=":material/download:",
                    on_click="ignore",
                    disabled=not run.metric_names,
                )
    with archive:
        st.markdown("**The whole run**")
        st.caption(
            "One file that another Rollboard imports."
            if run.is_finished
            else "It can be saved once the run has ended."
        )
        with st.container(horizontal=True):
            choices = {"Zip file": True, **({"Without checkpoints": False} if run.checkpoints else {})}
            for label, with_checkpoints in choices.items():
                address = downloads.run_archive_url(run.id, with_checkpoints)
                st.link_button(label, address, icon=":material/download:", disabled=not run.is_finished)
