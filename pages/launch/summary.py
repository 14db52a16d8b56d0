"""The right side of the launch form, which checks the settings and starts the run or the sweep."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.analysis.forecast import forecast
from rollboard.backend.client.public import Client
from rollboard.backend.config.building import changed_settings, nest
from rollboard.backend.config.checks import loads_a_model
from rollboard.backend.config.engines import engine_of
from rollboard.backend.config.files import dump_yaml, parse_json_object, sweep_to_yaml, to_command
from rollboard.backend.config.outside_spec import require_run_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.sweeps import plan_sweep
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.choices import choices_in_force, recorded_choices
from rollboard.backend.schemas.endpoints import Choice
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components import choices
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import load_runs, notice
from rollboard.pages.data.connection import client, fetch_cached
from rollboard.pages.launch import dataset, sweep_form
from rollboard.pages.launch.origin import Origin


def show(
    task: TaskInfo,
    values: dict[str, Any],
    trl_json: str,
    sweep: tuple[str, list[str]] | None,
    origin: Origin | None,
    chosen: Sequence[Choice] = (),
    beside_dataset: DeltaGenerator | None = None,
) -> RunSpec | None:
    """Check the settings with the runner, and draw the Start button and the equivalent command and file.

    `trl_json` is the text typed for other GRPOConfig fields. `sweep` is what `sweep_form.show` returned.
    Returns the spec that the runner made of the settings, or None if it refused them.
    """
    try:
        values["trl"] = parse_json_object(trl_json, "trl")
        sweep_spec = sweep and {**values, "sweep": sweep_form.parse_sweep(*sweep)}
        size = plan_sweep(sweep_spec).size if sweep_spec else 1
        with st.spinner("Checking the settings"):
            spec = require_run_spec(client().check(values), "it has a form of its own")
            task_with_counts = client().task_info(values) if spec.dataset.source else task
    except BadInput as error:
        source = (values.get("dataset") or {}).get("source")
        if beside_dataset and source and (source in str(error) or str(error).startswith("dataset.source")):
            with beside_dataset:
                notice("bad", "This dataset cannot be used", str(error))
            error = BadInput("The dataset cannot be used. The reason is beside its path.")
        show_invalid(error, origin)
        return None
    if origin and origin.mode == "edit" and origin.run.sweep:
        notice(
            "warning", "A change takes this run out of its sweep", "It gets a new name, and is not ranked."
        )
    waiting = "Checking the endpoint" if spec.server else "Starting"
    if sweep_spec:
        label = f"Start {queue_formatting.pluralize(size, 'run')}"
        _start_button(
            label, waiting, "sweep", sweep_spec, lambda key: client().submit_sweep(sweep_spec, key=key).id
        )
    else:
        run_button(values, origin, waiting)
    _show_forecast(spec, task_with_counts, size)
    st.caption(_describe_plan(spec, task_with_counts))
    choices.show(choices_in_force(recorded_choices(origin.run.provenance) if origin else chosen, spec))
    if task_with_counts.overlap:
        notice("warning", "The splits overlap", formatting.overlap_warning(task_with_counts.overlap))
    if task_with_counts.dataset_preview:
        dataset.show_preview(task_with_counts.dataset_preview)
    if sweep_spec:
        st.markdown("**The same sweep as a file**, for `rollboard sweep sweep.yaml`")
        st.code(sweep_to_yaml(sweep_spec), language="yaml")
        return spec
    if spec.definition is None:
        st.markdown("**The same run as a command**")
        st.code(to_command(spec, task.presets), language="bash", wrap_lines=True)
    st.markdown(
        f"**As a file**, with only what differs from the preset, for `rollboard {spec.kind} spec.yaml`"
    )
    changed = nest(changed_settings(spec, task.presets))
    named = {"task": spec.task} | ({} if spec.preset == "cpu" else {"preset": spec.preset})
    st.code(dump_yaml(named | changed), language="yaml", height=380 if spec.definition else "content")
    return spec


def show_invalid(error: BadInput, origin: Origin | None) -> None:
    """Draw what is wrong with the settings, above a disabled Start button."""
    notice("bad", "Fix this before starting", str(error))
    st.button(
        _button_label(origin), type="primary", icon=":material/play_arrow:", width="stretch", disabled=True
    )
    st.button("Check again", icon=":material/refresh:", type="tertiary", key="check-again")


def _show_forecast(spec: RunSpec, task: TaskInfo, runs: int) -> None:
    if not loads_a_model(spec) or engine_of(spec):  # Its figures are the built-in engine's.
        return
    alike = (
        each
        for each in fetch_cached(Client.runs)
        if (each.source, each.status, each.kind) == ("rollboard", "succeeded", spec.kind)
        and (each.task, each.model) == (spec.task, spec.model)
    )
    found = forecast(spec, task, client().host(), load_runs(each.id for each in islice(alike, 1)))
    span = " to ".join(_roughly(each * runs) for each in found.seconds or ())
    lines = [f"About {span}, {found.basis}." if span else f"The time is not known: {found.basis}."]
    if found.memory_bytes and found.memory_limit:
        lines.append(
            f"About {found.memory_bytes / 1e9:.1f} GB of the {found.memory_limit / 1e9:.0f} GB of memory."
        )
    is_too_large = (found.memory_bytes or 0) > (found.memory_limit or float("inf"))
    notice(
        "warning" if is_too_large else "neutral",
        "It may not fit" if is_too_large else "Estimate",
        "\n".join(lines),
    )


def _roughly(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} min" if minutes < 120 else f"{round(minutes / 60):,} h"


def run_button(values: dict[str, Any], origin: Origin | None, waiting: str = "Starting") -> None:
    """Draw the button that submits one run and opens its page. `waiting` is the spinner's text."""

    def submit(key: str) -> str:
        return (origin.submit(values, key) if origin else client().submit(values, key=key)).id

    _start_button(_button_label(origin), waiting, "run", values, submit)


def _button_label(origin: Origin | None) -> str:
    return "Save" if origin and origin.mode == "edit" else "Start"


def _start_button(label: str, waiting: str, page: str, values: object, submit: Callable[[str], str]) -> None:
    if st.button(label, type="primary", icon=":material/play_arrow:", width="stretch"):
        try:
            with st.spinner(waiting):
                started = submit_once(values, submit)
            go_to(page, id=started)
        except BadInput as error:
            notice("bad", "It cannot start", str(error))


def _describe_plan(spec: RunSpec, task: TaskInfo) -> str:
    counts, grpo = task.scenarios, spec.grpo
    cases = (
        f"The task has {counts['train']:,} training, {counts['validation']:,} validation "
        f"and {counts['held_out']:,} held-out cases."
    )
    if spec.kind == "eval":
        return cases
    if not spec.runs_grpo:
        length = queue_formatting.pluralize(spec.warm_start.steps, "supervised step")
        return f"The warm start alone: {length}, and no GRPO. {cases}"
    if spec.uses_stored_states and spec.steps is None:  # The states are counted by the job.
        return f"{spec.epochs:g} passes over the stored states, each tried {grpo.group_size} times. {cases}"
    unit = "stored states" if spec.uses_stored_states else "cases"
    steps = spec.total_steps(counts["train"])
    return f"{steps} steps of {grpo.prompts_per_step} {unit}, each tried {grpo.group_size} times. {cases}"
