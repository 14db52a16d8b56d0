"""The form for a new training run. Its fields, help and defaults all come from the spec."""

from typing import Any, Literal, get_args, get_origin

import streamlit as st

from rollboard.backend.errors import BadInput
from rollboard.backend.records import TaskInfo
from rollboard.backend.spec_building import build_spec, flatten, nest, spec_fields
from rollboard.backend.spec_files import to_command, to_yaml
from rollboard.pages.connection import client
from rollboard.pages.navigation import go_to, link
from rollboard.pages.widgets import notice, saved_adapters, title

_FIELDS = dict(spec_fields())
_TABS = {
    "GRPO": "grpo.",
    "LoRA": "lora.",
    "Sampling": "sampling.",
    "Warm start": "warm_start.",
    "Evaluation": "evaluation.",
    "Compute": "compute.",
    "Environment": "endpoint",
}
_NOT_FOR_TRAINING = ("evaluation.policies",)
_COLUMNS = 3


class _Form:
    """Widgets are keyed by task, preset and default, so a change to any of them loads new values."""

    def __init__(self, task: TaskInfo, preset: str) -> None:
        self.values: dict[str, Any] = {"task": task.name, "preset": preset}
        self._defaults = flatten(build_spec(self.values, task.presets).model_dump())
        self._prefix = f"{task.name}-{preset}"

    def prefer(self, name: str, default: Any) -> None:
        self._defaults[name] = default

    def field(self, name: str) -> None:
        field, value = _FIELDS[name], self._defaults[name]
        label = name.rpartition(".")[2].replace("_", " ").capitalize()
        options: dict[str, Any] = {
            "key": f"{self._prefix}-{name}-{value}",
            "help": f"{field.description} (`{name}`)",
        }
        kinds = {field.annotation, *get_args(field.annotation)}
        if get_origin(field.annotation) is Literal:
            choices = get_args(field.annotation)
            self.values[name] = st.selectbox(label, choices, choices.index(value), **options)
        elif bool in kinds:
            self.values[name] = st.toggle(label, value, **options)
        elif int in kinds:
            self.values[name] = st.number_input(label, value=value, step=1, **options)
        elif get_origin(field.annotation) is list:
            text = st.text_input(label, ", ".join(value), **options)
            self.values[name] = text.replace(",", " ").split()
        else:
            # Decimals are typed as text too: a number box would round 5e-6 and step it by 0.01.
            text = st.text_input(label, f"{value:g}" if isinstance(value, float) else value or "", **options)
            self.values[name] = text.strip() or None


def show() -> None:
    title("New run", ["Train with GRPO, then compare the policies on held-out cases"])
    settings, summary = st.columns([3, 2], gap="large")
    with settings:
        task, form = _task_and_preset()
        _model(form)
        _length_and_name(form)
        for tab, prefix in zip(st.tabs(list(_TABS)), _TABS.values(), strict=True):
            names = [name for name in _FIELDS if name.startswith(prefix) and name not in _NOT_FOR_TRAINING]
            for start in range(0, len(names), _COLUMNS):
                row = tab.columns(_COLUMNS, vertical_alignment="bottom")
                for column, name in zip(row, names[start : start + _COLUMNS], strict=False):
                    with column:
                        form.field(name)
    with summary, st.container(border=True):
        _summary(task, {**nest(form.values), **_url_task().get(task.name, (task, {}))[1]})


def _url_task() -> dict[str, tuple[TaskInfo, dict[str, Any]]]:
    """The one that the endpoint page handed over, if it has."""
    handed = st.session_state.get("url_task")
    return {handed[0].name: handed} if handed else {}


def _task_and_preset() -> tuple[TaskInfo, _Form]:
    tasks = {task.name: task for task in (*client().tasks(), *(task for task, _ in _url_task().values()))}
    linked = st.query_params.get("task", "")
    with st.container(horizontal=True):
        task = tasks[
            st.selectbox(
                "Task",
                list(tasks),
                list(tasks).index(linked) if linked in tasks else 0,
                help=_FIELDS["task"].description,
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
    counts = task.scenarios
    st.text(
        f"{task.description} It has {counts['train']} training, {counts['validation']} validation "
        f"and {counts['held_out']} held-out cases."
    )
    link(
        "endpoint",
        "Edit this task" if task.name in _url_task() else "Or make a task from an OpenEnv URL",
        "cable",
    )
    return task, _Form(task, preset)


def _model(form: _Form) -> None:
    adapters = saved_adapters()
    with st.container(horizontal=True):
        sources = ["Hub or folder", "Earlier run"]
        if st.segmented_control("Start from", sources, default=sources[0], required=True) == sources[0]:
            form.field("model")
            return
        form.values["model"] = st.selectbox(
            "Adapter",
            list(adapters),
            format_func=adapters.__getitem__,
            placeholder="No run has saved an adapter yet",
            help="It is trained further as it is, so the LoRA settings are not used.",
        )
        form.prefer("warm_start.source", "none")  # The runner's default for an adapter.


def _length_and_name(form: _Form) -> None:
    with st.container(horizontal=True):
        unit = st.segmented_control("Length in", ["steps", "epochs"], default="steps", required=True)
        form.prefer("epochs", 1.0)
        form.field(unit)
        form.field("seed")
        form.field("name")


def _summary(task: TaskInfo, values: dict[str, Any]) -> None:
    try:
        spec = client().check(values)
    except BadInput as error:
        notice("bad", "Fix this before starting", str(error))
        st.button("Start", type="primary", icon=":material/play_arrow:", width="stretch", disabled=True)
        return
    if st.button("Start", type="primary", icon=":material/play_arrow:", width="stretch"):
        try:
            with st.spinner("Checking the endpoint" if spec.definition else "Starting"):
                run = client().submit(values)
            go_to("run", id=run.id)
        except BadInput as error:
            notice("bad", "It cannot start", str(error))
    steps = spec.total_steps(task.scenarios["train"])
    st.caption(
        f"{steps} steps of {spec.grpo.prompts_per_step} scenarios, each tried {spec.grpo.group_size} times."
    )
    if spec.definition is None:
        st.markdown("**The same run as a command**")
        st.code(to_command(spec, task.presets), language="bash", wrap_lines=True)
    st.markdown("**The same run as a file**, for `rollboard train spec.yaml`")
    st.code(to_yaml(spec), language="yaml", height=380)
