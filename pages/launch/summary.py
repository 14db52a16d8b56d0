"""The side of the launch form that checks the settings and starts them."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from rollboard.backend.config.files import parse_json_object, sweep_yaml, to_command, to_yaml
from rollboard.backend.config.outside_spec import own_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.sweeps import plan_sweep
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.runs import TaskInfo
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.starting import once
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client
from rollboard.pages.launch import sweep_form
from rollboard.pages.launch.origin import Origin


def show(
    task: TaskInfo,
    values: dict[str, Any],
    extra: str,
    sweep: tuple[str, list[str]] | None,
    origin: Origin | None,
) -> None:
    """`extra` is what was typed for TRL."""
    try:
        values["trl"] = parse_json_object(extra, "trl")
        swept = sweep and {**values, "sweep": sweep_form.section(*sweep)}
        size = plan_sweep(swept).size if swept else 1
        with st.spinner("Checking the settings"):
            spec = own_spec(client().check(values), "it has a form of its own")
            counted = client().task_info(values) if spec.dataset.source else task
    except BadInput as error:
        cannot_start(error, origin)
        return
    waiting = "Checking the endpoint" if spec.server else "Starting"
    if swept:
        label = f"Start {queue_formatting.counted(size, 'run')}"
        _start_button(label, waiting, "sweep", swept, lambda key: client().submit_sweep(swept, key=key).id)
    else:
        run_button(values, origin, waiting)
    st.caption(_plan(spec, counted))
    if counted.overlap:
        notice("warning", "The splits overlap", formatting.overlap(counted.overlap))
    if swept:
        st.markdown("**The same sweep as a file**, for `rollboard sweep sweep.yaml`")
        st.code(sweep_yaml(spec, swept["sweep"]), language="yaml", height=380)
        return
    if spec.definition is None:
        st.markdown("**The same run as a command**")
        st.code(to_command(spec, task.presets), language="bash", wrap_lines=True)
    st.markdown(f"**The same run as a file**, for `rollboard {spec.kind} spec.yaml`")
    st.code(to_yaml(spec), language="yaml", height=380)


def cannot_start(error: BadInput, origin: Origin | None) -> None:
    notice("bad", "Fix this before starting", str(error))
    st.button(_label(origin), type="primary", icon=":material/play_arrow:", width="stretch", disabled=True)


def run_button(values: dict[str, Any], origin: Origin | None, waiting: str = "Starting") -> None:
    def submit(key: str) -> str:
        return (origin.submit(values, key) if origin else client().submit(values, key=key)).id

    _start_button(_label(origin), waiting, "run", values, submit)


def _label(origin: Origin | None) -> str:
    return "Save" if origin and origin.mode == "edit" else "Start"


def _start_button(label: str, waiting: str, page: str, values: object, submit: Callable[[str], str]) -> None:
    if st.button(label, type="primary", icon=":material/play_arrow:", width="stretch"):
        try:
            with st.spinner(waiting):
                started = once(values, submit)
            go_to(page, id=started)
        except BadInput as error:
            notice("bad", "It cannot start", str(error))


def _plan(spec: RunSpec, task: TaskInfo) -> str:
    counts, grpo = task.scenarios, spec.grpo
    cases = (
        f"The task has {counts['train']:,} training, {counts['validation']:,} validation "
        f"and {counts['held_out']:,} held-out cases."
    )
    if spec.kind == "eval":
        return cases
    if spec.uses_stored_states and spec.steps is None:  # The states are counted by the job.
        return f"{spec.epochs:g} passes over the stored states, each tried {grpo.group_size} times. {cases}"
    unit = "stored states" if spec.uses_stored_states else "scenarios"
    steps = spec.total_steps(counts["train"])
    return f"{steps} steps of {grpo.prompts_per_step} {unit}, each tried {grpo.group_size} times. {cases}"
