"""The run that the launch form starts from, when its URL has `clone`, `branch` or `edit`."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from rollboard.backend.config.building import Values, branch_values, overlay, override, revise
from rollboard.backend.config.checks import check_runnable
from rollboard.backend.config.outside_spec import OutsideSpec
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas.runs import Run
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components.widgets import title
from rollboard.pages.data.connection import client

_HEADINGS = {
    "clone": ("Clone", "A new run from the start. Change any setting"),
    "branch": (
        "Branch from",
        "A new run from a checkpoint's weights, with a new optimiser. KL is measured against them",
    ),
    "edit": ("Edit", "It keeps its place in the queue"),
}


@dataclass(frozen=True)
class Origin:
    """An existing run, and what the form does with it: `mode` is "clone", "branch" or "edit"."""

    mode: str
    run: Run

    @property
    def values(self) -> dict[str, Any]:
        """The settings that the form starts with. A copy drops the name, and a branch the warm start too."""
        spec = self.run.spec
        values = spec.as_values() if isinstance(spec, OutsideSpec) else spec.model_dump(mode="json")
        if self.mode == "branch":
            return branch_values(values)
        return values if self.mode == "edit" else values | {"name": None}

    def values_with(self, changes: Values, task: TaskInfo) -> dict[str, Any]:
        """Return `values` with the form's changes, to which those that came from the preset give way."""
        if self.mode == "branch":
            changes = overlay({"warm_start": {"source": "none"}}, changes)
        try:
            return revise(self.values, changes, task.presets, check_runnable)
        except BadInput:
            return override(self.values, changes)  # The runner's check says what is wrong with them.

    def show_title(self) -> None:
        verb, meaning = _HEADINGS[self.mode]
        title(f"{verb} {self.run.name}", [f"task {self.run.task}", meaning])

    def choose_checkpoint(self) -> str:
        """Draw a picker of the run's checkpoints, and return the choice as `RUN:CHECKPOINT`."""
        steps = {each.name: each.step for each in self.run.checkpoints}
        if not steps:
            raise NotFound("This run has no checkpoint to branch from.")
        linked = st.query_params.get("checkpoint", "")
        place = list(steps).index(linked) if linked in steps else len(steps) - 1
        name = st.selectbox(
            "Checkpoint", list(steps), place, format_func=lambda each: f"{each} (step {steps[each]})"
        )
        return f"{self.run.id}:{name}"

    def submit(self, values: dict[str, Any], key: str) -> Run:
        """Save the edit, or queue the new run under the idempotency key `key`."""
        if self.mode == "edit":
            return client().edit(self.run.id, values)
        return client().clone(self.run.id, values, key=key)


def load_linked_origin() -> Origin | None:
    """Return the origin that the URL names, if any."""
    modes = [mode for mode in _HEADINGS if st.query_params.get(mode)]
    return Origin(modes[0], client().run(st.query_params[modes[0]])) if modes else None
