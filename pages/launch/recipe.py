"""Filling in the launch form from an uploaded TRL recipe."""

from collections import Counter
from html import escape
from typing import Any

import streamlit as st

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.recipes import Recipe, read_recipe
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components.widgets import notice


def show() -> Recipe | None:
    """Draw the uploader and what became of each key. Return the recipe, if one could be read."""
    with st.expander(
        "From a TRL recipe", expanded="recipe" in st.query_params, icon=":material/description:"
    ):
        upload = st.file_uploader(
            "A YAML file of GRPOConfig fields, or axolotl's. Uploads and outside reporting stay off.",
            max_upload_size=1,
        )
        if upload is None:
            return None
        try:
            recipe = read_recipe(upload.getvalue(), upload.name)
        except BadInput as error:
            notice("bad", "It was not loaded", str(error))
            return None
        counts = Counter(each.fate for each in recipe.keys)
        notice(
            "good",
            f"The form is filled in: {counts['kept']} keys kept, "
            f"{counts['translated']} translated, {counts['dropped']} dropped",
            f"{recipe.tool}'s defaults fill in {', '.join(recipe.assumed)}." if recipe.assumed else "",
        )
        # A data frame would cut the notes off.
        rows = (
            (each.key, each.fate, ": ".join(filter(None, [each.setting, each.note]))) for each in recipe.keys
        )
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        st.html(f'<div class="rb-keys"><table>{"".join(f"<tr>{row}</tr>" for row in cells)}</table></div>')
    return recipe


def form_values(recipe: Recipe, task: TaskInfo, preset: str) -> dict[str, Any]:
    """Return the recipe's settings for `task`. The dataset is dropped if the task has cases of its own."""
    has_data = task.dataset != "none" and "source" in recipe.values.get("dataset", {})
    values = {name: value for name, value in recipe.values.items() if name != "dataset" or has_data}
    return {**values, "task": task.name, "preset": preset}
