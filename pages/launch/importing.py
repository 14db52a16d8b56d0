"""The import page: upload other tools' runs, or learn how to connect a live trainer or a script."""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import IO

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.output_folders import NO_OUTPUT_MESSAGE, find_outputs
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import MAX_COMPARED_RUNS
from rollboard.backend.schemas.runs import ImportedRun
from rollboard.pages.components.navigation import link
from rollboard.pages.components.widgets import escape_markdown, grid_cells, hashed_key, notice, title
from rollboard.pages.data.connection import client, is_runner_elsewhere

_COLUMN_ROLES = {
    "A training log": ("step", "reward", "kl", "loss", "run"),
    "A table of episodes": ("policy", "case", "seed", "reward", "success", "error"),
}
_CALLBACK_EXAMPLE = """from rollboard import RollboardCallback

trainer.add_callback(RollboardCallback())"""
_LOG_EXAMPLE = """import rollboard

with rollboard.init("my-run") as run:
    run.log({"reward": 0.4}, step=1)"""
_SCRIPT_EXAMPLE = """# /// script
# [tool.rollboard.parameters]
# learning_rate = 1e-5
# ///"""

Outcome = list[ImportedRun] | str  # The imported runs, or why the file was refused.


def show() -> None:
    title("Import", ["Bring finished runs, or connect the training that you already have"])
    files, others = st.columns([3, 2], gap="large")
    with files:
        kinds = ["Files", "A TRL output folder"]
        kind = st.segmented_control(
            "Import", kinds, default="Files", required=True, label_visibility="collapsed"
        )
        _show_comparison_links(_upload_files() if kind == "Files" else _upload_folder())
        st.caption(
            "A file is recognised by its content, and is stored only if all of it can be read. "
            "For one above 200 MB, use `rollboard import FILE`."
        )
    with others:
        _show_other_ways()


def _upload_files() -> list[ImportedRun]:
    uploads = st.file_uploader(
        "trainer_state.json, a log as JSON, CSV, console output or TensorBoard events, a table of episodes, "
        "or a run's archive",
        accept_multiple_files=True,
    )
    runs = []
    for upload in uploads:
        with st.container(border=True):
            mapping = st.session_state.get(f"mapping-{upload.file_id}", {})
            outcome = _import_once(upload, upload.name, upload.file_id, mapping)
            runs += _show_outcome(upload.name, outcome)
            _map_columns(upload, is_open=bool(mapping) or _asks_for_mapping(outcome))
    return runs


def _asks_for_mapping(outcome: Outcome) -> bool:
    texts = [outcome] if isinstance(outcome, str) else [each.message for run in outcome for each in run.notes]
    return any("Map the columns" in each for each in texts)


def _upload_folder() -> list[ImportedRun]:
    uploads = st.file_uploader(
        "The trainer's output_dir. Its weights are not sent.",
        ["json", "parquet"],
        accept_multiple_files="directory",
    )
    if not (by_name := {str(PurePosixPath(each.name)): each for each in uploads}):
        return []
    name = PurePosixPath(uploads[0].name).parts[0]
    if not (outputs := find_outputs(by_name)):
        return _show_outcome(name, f"{name}: {NO_OUTPUT_MESSAGE}")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as writing:
        for file in (file for each in outputs.values() for file in each.files):
            writing.writestr(file, by_name[file].getvalue())
    with st.container(border=True):
        return _show_outcome(
            name, _import_once(packed, f"{name}.zip", str([each.file_id for each in uploads]), {})
        )


def _import_once(file: IO[bytes], name: str, identity: str, mapping: Mapping[str, str]) -> Outcome:
    """Import an upload when it or its column mapping is new, however often the page is drawn."""
    key = hashed_key("imported", identity)
    if st.session_state.get(f"{key}-mapping") != mapping:
        try:
            with st.spinner("Reading", show_time=True):
                st.session_state[key] = client().import_upload(file, name, mapping)
        except BadInput as error:
            st.session_state[key] = str(error)
        st.session_state[f"{key}-mapping"] = mapping
    outcome: Outcome = st.session_state[key]
    return outcome


def _show_outcome(name: str, outcome: Outcome) -> list[ImportedRun]:
    """Say what came of an import, and return its runs."""
    if isinstance(outcome, str):
        cause = re.sub(r"^[a-z]+ ", lambda word: word[0].capitalize(), outcome.removeprefix(f"{name}: "))
        notice("bad", f"{name} was not imported", cause)
        return []
    for run in outcome:
        notes = [each.message for each in run.notes if each.code == "import"]
        warnings = [f"Warning: {each.message}" for each in run.alerts]
        with st.container(horizontal=True, vertical_alignment="center"):
            notice("good", f"{run.name}: {formatting.describe_import(run)}", "\n".join(notes + warnings))
            link("run", "Open", "monitoring", id=run.id)
    return outcome


def _map_columns(upload: UploadedFile, is_open: bool) -> None:
    key = upload.file_id
    if f"columns-{key}" not in st.session_state:
        st.session_state[f"columns-{key}"] = client().read_column_names(upload)
    if not (columns := st.session_state[f"columns-{key}"]):
        return
    with st.expander("Map the columns", expanded=is_open, type="compact"):
        kind = st.segmented_control(
            "It is", list(_COLUMN_ROLES), default=next(iter(_COLUMN_ROLES)), required=True, key=f"kind-{key}"
        )
        with st.form(f"map-{key}", border=False):
            chosen = {}
            for role, cell in zip(_COLUMN_ROLES[kind], grid_cells(3), strict=False):
                label = "KL" if role == "kl" else role.capitalize()
                chosen[role] = cell.selectbox(
                    label, columns, None, placeholder="By its usual name", key=f"{role}-{key}"
                )
            if st.form_submit_button("Import with these columns"):
                st.session_state[f"mapping-{key}"] = {role: name for role, name in chosen.items() if name}
                st.rerun()


def _show_comparison_links(runs: Sequence[ImportedRun]) -> None:
    trained, evaluated = (
        list(dict.fromkeys(run.id for run in runs if has(run)))[:MAX_COMPARED_RUNS]
        for has in (lambda run: run.kind == "train", lambda run: run.held_out_episodes)
    )
    with st.container(horizontal=True):
        if len(trained) > 1:
            link("curves", "Overlay their curves", "stacked_line_chart", run=trained)
        if evaluated:
            link("compare", "Compare the policies", "compare_arrows", run=evaluated)


def _show_other_ways() -> None:
    with st.container(border=True):
        st.markdown("**Watch your own trainer**")
        st.caption("One line in any transformers or TRL trainer. For GRPO it sends the replies too.")
        st.code(_CALLBACK_EXAMPLE, wrap_lines=True)
        st.caption("Or from any other loop:")
        st.code(_LOG_EXAMPLE, wrap_lines=True)
        if is_runner_elsewhere():
            st.caption("On another machine than the runner's, set `ROLLBOARD_URL` and `ROLLBOARD_TOKEN`.")
    with st.container(border=True):
        st.markdown("**Launch your own script**")
        st.caption(
            f"Put it in {escape_markdown(client().tasks_folder().path)} with a comment like this, "
            "and it appears under New run."
        )
        st.code(_SCRIPT_EXAMPLE)
    link("launch", "Start a new run from a TRL recipe", "description", recipe="open")
