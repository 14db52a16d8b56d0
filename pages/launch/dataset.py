"""The launch form's dataset: choosing or uploading one, and showing how it was read."""

from html import escape

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.config.dataset import FILE_KINDS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.datasets import DatasetPreview
from rollboard.pages.components.spec_form import SpecForm
from rollboard.pages.components.widget_values import on_edit
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client


def show_source(form: SpecForm) -> DeltaGenerator:
    """Draw the source's field and the uploader that fills it in. Returns the place for its error."""
    key = f"dataset-{form.origin}"

    def keep_upload() -> None:
        try:
            if (upload := st.session_state[key]) is not None:
                form.typed["dataset.source"] = client().upload_dataset(upload, upload.name)
        except BadInput as error:
            st.session_state["upload-refusal"] = str(error)

    form.field("dataset.source", "Dataset" if form.task.dataset == "required" else "Dataset (optional)")
    beside = st.container()
    label = "Or upload a file, which is kept with the runner"
    st.file_uploader(label, list(FILE_KINDS), key=key, on_change=on_edit(key, keep_upload))
    if refusal := st.session_state.pop("upload-refusal", None):
        notice("bad", "It was not uploaded", refusal)
    if form.task.name == "dataset" and form.values["dataset.source"]:
        form.field("dataset.grader")
    return beside


def show_preview(preview: DatasetPreview) -> None:
    for warning in preview.warnings:
        notice("warning", "Check the dataset", warning)
    if preview.unused_columns:
        advice = "To show one to the model, name it in Template, under Advanced and Dataset."
        notice("warning", f"Columns that are not used: {', '.join(preview.unused_columns)}", advice)
    rows = ["<tr><th>Row</th><th>Prompt</th><th>Answer</th></tr>"]
    for example in preview.examples:
        is_chat = len(example.prompt) > 1
        prompt = "\n".join(
            f"{e['role']}: {e['content']}" if is_chat else e["content"] for e in example.prompt
        )
        cells = (str(example.row), prompt, example.answer or "")
        rows.append(f"<tr>{''.join(f'<td>{escape(each)}</td>' for each in cells)}</tr>")
    st.markdown("**The first training cases**")
    st.html(f'<div class="rb-keys rb-cases"><table>{"".join(rows)}</table></div>')
