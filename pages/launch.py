"""The form for a new run."""

import json
from typing import Any

import streamlit as st

from rollboard.backend import wording
from rollboard.backend.errors import BadInput
from rollboard.backend.records import TaskInfo
from rollboard.backend.spec import RunSpec
from rollboard.backend.spec_building import nest
from rollboard.backend.spec_files import parse_json_object, to_command, to_yaml
from rollboard.pages import tasks_folder
from rollboard.pages.connection import client
from rollboard.pages.navigation import go_to, link
from rollboard.pages.spec_form import FIELDS, SpecForm
from rollboard.pages.widgets import key_for, notice, saved_adapters, title

_TABS = {
    "GRPO": "grpo.",
    "Rollouts": "rollouts.",
    "LoRA": "lora.",
    "Sampling": "sampling.",
    "Warm start": "warm_start.",
    "Evaluation": "evaluation.",
    "Compute": "compute.",
    "Dataset": "dataset.",
    "Environment": "endpoint",
}
_TRAINING_ONLY = (
    *("grpo.", "lora.", "warm_start.", "rollouts.state_", "rollouts.turn_discount"),
    *("evaluation.valid", "evaluation.held_out_curve", "sampling.temperature", "sampling.top_"),
    *("compute.optimizer", "compute.activation", "compute.vllm"),
)
_KINDS = {"train": "Train", "eval": "Evaluate"}


def show() -> None:
    title(
        "New run", ["Train with GRPO, or only evaluate; either ends by comparing policies on held-out cases"]
    )
    settings, summary = st.columns([3, 2], gap="large")
    with settings:
        folder = client().tasks_folder()  # Before the tasks, or one that loads in between would be missed.
        task, form = _task_and_preset()
        tasks_folder.show(folder)
        _source(task, form)
        if form.values["kind"] == "train":
            _model(form)
            _length_and_name(form)
        else:
            _policies(task, form, [name for file in folder.files for name in file.policies])
        extra = _tabs(task, form)
    with summary, st.container(border=True):
        _summary(task, {**nest(form.values), **_url_task().get(task.name, (task, {}))[1]}, extra)


def _tabs(task: TaskInfo, form: SpecForm) -> str:
    """Returns what was typed for TRL."""
    shown = {name: prefix for name, prefix in _TABS.items() if _fields(task, form, prefix)}
    extra = ""
    for tab, (name, prefix) in zip(st.tabs(list(shown)), shown.items(), strict=True):
        with tab:
            if name == "Rollouts":
                form.field("rollouts.mode", choices=task.modes)
            form.grid(_fields(task, form, prefix))
            if name == "GRPO":
                extra = st.text_input(
                    "Other GRPOConfig fields, as JSON",
                    json.dumps(preset) if (preset := task.presets[form.values["preset"]].get("trl")) else "",
                    placeholder='{"epsilon_high": 0.28}',
                    help=f"{FIELDS['trl'].description} (`trl`)",
                )
    return extra


def _fields(task: TaskInfo, form: SpecForm, prefix: str) -> list[str]:
    """Those that have no widget yet, and that can matter given the choices so far."""
    mode = form.values.get("rollouts.mode")
    unused = {
        _TRAINING_ONLY: form.values["kind"] == "eval",
        ("evaluation.api_key",): form.values["kind"] == "train",
        ("evaluation.policies", "rollouts.mode"): True,
        ("lora.",): form.values.get("tuning") == "full",
        ("dataset.",): not form.values.get("dataset.source"),
        ("endpoint",): not task.takes_endpoint,
        ("rollouts.state_",): mode != "states",
        ("rollouts.turn_discount",): mode == "states",
        ("rollouts.agent_",): mode != "agent",
        ("rollouts.agent_client",): task.name != "math",
        ("evaluation.fallback",): mode == "agent",
    }
    hidden = tuple(each for prefixes, is_unused in unused.items() if is_unused for each in prefixes)
    return [
        name
        for name in FIELDS
        if name.startswith(prefix) and not name.startswith(hidden) and name not in form.values
    ]


def _source(task: TaskInfo, form: SpecForm) -> None:
    has_endpoint = task.takes_endpoint and task.name not in _url_task()
    with st.container(horizontal=True):
        if has_endpoint:
            form.field("endpoint", "Your own server for this task (optional)")
        if task.dataset != "none":
            form.field("dataset.source", "Dataset" if task.dataset == "required" else "Dataset (optional)")


def _policies(task: TaskInfo, form: SpecForm, functions: list[str]) -> None:
    scripts = ["expert"] * task.has_expert + ["random"] * task.has_random
    adapters = saved_adapters()
    form.values["evaluation.policies"] = st.multiselect(
        "Policies",
        ["base", *scripts, *functions, *adapters],
        default=scripts or ["base"],
        format_func=lambda each: adapters.get(each, each),
        accept_new_options=True,
        help="Choose, or type a model's name or an OpenAI-compatible server as `http://host:8000/v1#MODEL`.",
        key=f"policies-{task.name}",
    )
    with st.container(horizontal=True):
        form.field("model", "The model that base stands for")
        form.field("seed")
        form.field("name")


def _url_task() -> dict[str, tuple[TaskInfo, dict[str, Any]]]:
    """The one that the endpoint page handed over, if it has."""
    handed = st.session_state.get("url_task")
    return {handed[0].name: handed} if handed else {}


def _task_and_preset() -> tuple[TaskInfo, SpecForm]:
    tasks = {
        task.name: task for task in (*client().known_tasks(), *(task for task, _ in _url_task().values()))
    }
    # The widget starts afresh when a file's tasks join the list, so the link carries the choice.
    linked = st.query_params.get("task", "")
    with st.container(horizontal=True):
        task = tasks[
            st.selectbox(
                "Task",
                list(tasks),
                list(tasks).index(linked) if linked in tasks else 0,
                key=(key := key_for("task", list(tasks))),
                on_change=lambda: st.query_params.update(task=st.session_state[key]),
                help=FIELDS["task"].description,
            )
        ]
        preset = st.segmented_control(
            "Preset",
            list(task.presets),
            default="cpu",
            required=True,
            format_func=str.upper,
            help="Fills in every setting below. CPU suits any machine; GPU trains a larger model for longer.",
        )
        linked_kind = "eval" if st.query_params.get("kind") == "eval" else "train"
        kind = st.segmented_control(
            "Run", list(_KINDS), default=linked_kind, required=True, format_func=_KINDS.__getitem__
        )
    st.text(task.description)
    link(
        "endpoint",
        "Edit this task" if task.name in _url_task() else "Or make a task from an OpenEnv URL",
        "cable",
    )
    form = SpecForm(task, preset)
    form.values["kind"] = kind
    return task, form


def _model(form: SpecForm) -> None:
    adapters = saved_adapters()
    with st.container(horizontal=True):
        sources = ["Hub or folder", "Earlier run"]
        if st.segmented_control("Start from", sources, default=sources[0], required=True) == sources[0]:
            form.field("model")
            return
        form.values["model"] = st.selectbox(
            "Checkpoint",
            list(adapters),
            format_func=adapters.__getitem__,
            placeholder="No run has saved a checkpoint yet",
            help="An adapter is trained further as it is, so the LoRA settings are not used.",
        )
        form.prefer("warm_start.source", "none")  # The runner's default for an adapter.


def _length_and_name(form: SpecForm) -> None:
    with st.container(horizontal=True):
        unit = st.segmented_control("Length in", ["steps", "epochs"], default="steps", required=True)
        form.prefer("epochs", 1.0)
        form.field(unit)
        form.field("tuning")
        form.field("seed")
        form.field("name")


def _summary(task: TaskInfo, values: dict[str, Any], extra: str) -> None:
    try:
        values["trl"] = parse_json_object(extra, "trl")
        with st.spinner("Checking the settings"):
            spec = client().check(values)
            counted = client().task_info(values) if spec.dataset.source else task
    except BadInput as error:
        notice("bad", "Fix this before starting", str(error))
        st.button("Start", type="primary", icon=":material/play_arrow:", width="stretch", disabled=True)
        return
    if st.button("Start", type="primary", icon=":material/play_arrow:", width="stretch"):
        try:
            with st.spinner("Checking the endpoint" if spec.server else "Starting"):
                run = client().submit(values)
            go_to("run", id=run.id)
        except BadInput as error:
            notice("bad", "It cannot start", str(error))
    st.caption(_plan(spec, counted))
    if counted.overlap:
        notice("warning", "The splits overlap", wording.overlap(counted.overlap))
    if spec.definition is None:
        st.markdown("**The same run as a command**")
        st.code(to_command(spec, task.presets), language="bash", wrap_lines=True)
    st.markdown(f"**The same run as a file**, for `rollboard {spec.kind} spec.yaml`")
    st.code(to_yaml(spec), language="yaml", height=380)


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
