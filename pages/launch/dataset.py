"""The launch form's dataset: choosing or uploading one, and showing how it was read."""

from html import escape

import streamlit as st

from rollboard.backend.config.dataset import FILE_KINDS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.datasets import DatasetPreview
from rollboard.pages.components.spec_form import SpecForm
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client


def show_source(form: SpecForm) -> None:
    """Draw the source's field and the uploader. An upload takes the field's place."""
    label = "Dataset" if form.task.dataset == "required" else "Dataset (optional)"
    place = st.container()
    upload = st.file_uploader(
        "Or upload a file, which is kept with the runner", list(FILE_KINDS), key=f"dataset-{form.origin}"
    )
    kept: dict[str, str] = st.session_state.setdefault("uploaded datasets", {})
    if upload is not None and upload.file_id not in kept:
        try:
            kept[upload.file_id] = client().upload_dataset(upload, upload.name)
        except BadInput as error:
            notice("bad", "It was not uploaded", str(error))
    with place:
        if upload is not None and upload.file_id in kept:
            form.values["dataset.source"] = st.text_input(label, kept[upload.file_id], disabled=True)
        else:
            form.field("dataset.source", label)


def show_preview(preview: DatasetPreview) -> None:
    for warning in preview.warnings:
        notice("warning", "Check the dataset", warning)
    if preview.unused_columns:
        advice = "To show one to the model, name it in Template, in the Dataset tab."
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
