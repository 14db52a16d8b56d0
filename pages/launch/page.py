"""The launch page: settings on the left, and their summary with the Start button on the right.

The form starts from a task and a preset, from a TRL recipe, or from an existing run (see `origin`). A script
from the tasks folder gets a form of its own (see `script`).
"""

import json
from typing import Any

import streamlit as st

from rollboard.backend.config.building import flatten, nest
from rollboard.backend.config.outside_spec import require_run_spec
from rollboard.backend.config.references import SUITES
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.urls import is_address
from rollboard.backend.schemas.runs import Script, TaskInfo, TasksFolder
from rollboard.pages.components.navigation import link
from rollboard.pages.components.spec_form import FIELDS, SpecForm
from rollboard.pages.components.widgets import (
    checkpoint_choices,
    hashed_key,
    notice,
    scripted_policies,
    title,
)
from rollboard.pages.data.connection import client
from rollboard.pages.launch import dataset, recipe, script, summary, sweep_form, url_task
from rollboard.pages.launch.origin import Origin, load_linked_origin

_TABS = {
    "GRPO": "grpo.",
    "Rollouts": "rollouts.",
    "LoRA": "lora.",
    "Sampling": "sampling.",
    "Warm start": "warm_start.",
    "Evaluation": "evaluation.",
    "Compute": "compute.",
    "Dataset": "dataset.",
    "Judge": "judge.",
    "Environment": "endpoint",
}
_TRAINING_ONLY = (
    *("grpo.", "lora.", "warm_start.", "rollouts.state_", "rollouts.turn_discount"),
    *("rollouts.credit", "rollouts.exploration", "rollouts.expert_joins", "evaluation.patience"),
    *("evaluation.valid", "evaluation.held_out_curve", "sampling.temperature", "sampling.top_"),
    *("compute.optimizer", "compute.activation", "compute.vllm", "compute.processes"),
)
_KINDS = {"train": "Train", "eval": "Evaluate"}


def show() -> None:
    if origin := load_linked_origin():
        origin.show_title()
    else:
        title(
            "New run",
            ["Train with GRPO, or only evaluate; either ends by comparing policies on held-out cases"],
        )
    settings, side = st.columns([3, 2], gap="large")
    folder = client().tasks_folder()  # Before the tasks, or one that loads in between would be missed.
    with settings:
        form = _form_from_origin(origin, folder) if origin else _form_from_choices(folder)
    if isinstance(form, Script):
        with settings:
            parameters = script.show_form(form, origin.values if origin else {})
        with side, st.container(border=True, key="launch-summary"):
            script.show_summary(form, parameters, origin)
        return
    task = form.task
    with settings:
        _show_source_fields(task, form)
        if form.values["kind"] == "eval":
            _show_eval_fields(task, form, [name for file in folder.files for name in file.policies])
        else:
            _show_model_fields(form, origin)
            _show_training_fields(form)
        place = st.container()
        trl_json = _show_tabs(task, form)
        with place:
            sweep = None if origin and origin.mode == "edit" else sweep_form.show(form.values)
    chosen = None if origin else _chosen_task(task.name, form.values["preset"], form.values["kind"])
    if origin:
        values = origin.values_with(nest(form.given), task)
    else:
        values = nest(form.given) | ({"definition": chosen.values["definition"]} if chosen else {})
    with side, st.container(border=True, key="launch-summary"):
        spec = summary.show(task, values, trl_json, sweep, origin, chosen.choices if chosen else ())
    if spec is not None:
        form.follow(spec)


def _show_tabs(task: TaskInfo, form: SpecForm) -> str:
    """Draw the remaining settings in tabs, and return the JSON typed for other GRPOConfig fields."""
    shown = {name: prefix for name, prefix in _TABS.items() if _remaining_fields(task, form, prefix)}
    trl_json = ""
    for tab, (name, prefix) in zip(st.tabs(list(shown)), shown.items(), strict=True):
        with tab:
            if name == "Rollouts":
                form.field("rollouts.mode", choices=task.modes)
            form.grid(_remaining_fields(task, form, prefix))
            if name == "GRPO":
                trl_json = st.text_input(
                    "Other GRPOConfig fields, as JSON",
                    json.dumps(form.trl) if form.trl else "",
                    placeholder='{"epsilon_high": 0.28}',
                    help=f"{FIELDS['trl'].description} (`trl`)",
                )
    return trl_json


def _remaining_fields(task: TaskInfo, form: SpecForm, prefix: str) -> list[str]:
    """Return the settings under `prefix` that have no widget yet and can matter, given the choices so far."""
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
        ("rollouts.constrained", "rollouts.reasoning", "rollouts.exploration"): not task.has_legal_replies,
        ("rollouts.prompt",): not task.has_state_prompt,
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


def _show_source_fields(task: TaskInfo, form: SpecForm) -> None:
    if task.takes_endpoint and not is_address(task.name):
        form.field("endpoint", "Your own server for this task (optional)")
    if task.dataset != "none":
        dataset.show_source(form)


def _show_eval_fields(task: TaskInfo, form: SpecForm, functions: list[str]) -> None:
    scripts = scripted_policies(task)
    adapters = checkpoint_choices()
    chosen = form.default("evaluation.policies") or scripts or ["base"]
    form.values["evaluation.policies"] = st.multiselect(
        "Policies",
        list(dict.fromkeys(["base", *scripts, *functions, *adapters, *chosen])),
        default=chosen,
        format_func=lambda each: adapters.get(each, each),
        accept_new_options=True,
        help="Choose, or type a model's name or an OpenAI-compatible server as `http://host:8000/v1#MODEL`.",
        key=f"policies-{task.name}{form.origin}",
    )
    with st.container(horizontal=True):
        form.field("model", "The model that base stands for")
        form.field("seed")
        form.field("name")


def _url_task() -> dict[str, tuple[TaskInfo, dict[str, Any]]]:
    """Return the task that the endpoint page handed over and its settings, by name, if there is one."""
    handed = st.session_state.get("url_task")
    return {handed[0].name: handed} if handed else {}


def _linked_suite_task() -> list[TaskInfo]:
    """Return the suite's task that the link names, if it does. Suites have too many to list."""
    name = st.query_params.get("task", "")
    if name.partition(":")[0] not in SUITES and not (name and name == st.session_state.get("suite-task")):
        return []
    try:
        with st.spinner("Loading the environment"):
            return [client().task_info({"task": name})]
    except BadInput as error:
        notice("bad", "It cannot be played", str(error))
        return []


def _chosen_task(name: str, preset: str, kind: str) -> url_task.ChosenTask | None:
    handed = _url_task().get(name)
    return url_task.choose(handed[1], preset, kind) if handed else None


def _form_from_origin(origin: Origin, folder: TasksFolder) -> SpecForm | Script:
    run = origin.run
    if run.source == "script" and origin.mode != "branch":
        if (found := next((each for each in folder.scripts if each.name == run.task), None)) is None:
            raise NotFound(f"The script {run.task} is no longer in the tasks folder, or cannot be read.")
        return found
    preset = require_run_spec(run.spec, "Rollboard cannot run it again").preset
    form = SpecForm(client().task_info(origin.values), preset, origin.values, f"{origin.mode}-{run.id}")
    form.values["kind"] = run.kind
    return form


def _form_from_choices(folder: TasksFolder) -> SpecForm | Script:
    """Draw the pickers of task, preset and kind of run. Return the form for them, or the chosen script."""
    found: list[TaskInfo | Script] = [
        *client().known_tasks(),
        *(task for task, _ in _url_task().values()),
        *folder.scripts,
        *_linked_suite_task(),
    ]
    tasks = {task.name: task for task in found}
    choices, about = st.container(horizontal=True), st.container()
    uploaded = recipe.show()
    # The widget starts afresh when a file's tasks join the list, so the link carries the choice.
    linked = st.query_params.get("task") or (uploaded.values.get("task") if uploaded else None)
    with choices:
        name = st.selectbox(
            "Task",
            list(tasks),
            list(tasks).index(linked) if linked in tasks else 0,
            key=(key := hashed_key("task", (list(tasks), uploaded is None))),
            on_change=lambda: st.query_params.update(task=st.session_state[key]),
            help=FIELDS["task"].description,
        )
        task = tasks[name]
        if isinstance(task, Script):
            return task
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
    with about:
        st.text(task.description)
        label = "Edit this task" if task.name in _url_task() else "Or make a task from an OpenEnv URL"
        link("endpoint", label, "cable")
        st.text_input(
            "Or name an environment of Gymnasium, TextArena, Reasoning Gym or verifiers",
            placeholder="gym:FrozenLake-v1, textarena:GuessTheNumber-v0, reasoning-gym:leg_counting",
            key="suite-task",
            on_change=lambda: st.query_params.update(task=st.session_state["suite-task"].strip()),
        )
        script.show_folder_status(folder)
    start = recipe.form_values(uploaded, task, preset) if uploaded else None
    if chosen := _chosen_task(task.name, preset, kind):
        task, start = chosen.info, start or chosen.values
    form = SpecForm(task, preset, start, hashed_key("recipe", start) if start else "")
    for setting, value in flatten(start or {}).items():
        form.set_default(setting, value)
    if inspected := st.session_state.get("endpoints", {}).get(task.name):  # From the endpoint page.
        form.set_default("endpoint", inspected)
    form.values["kind"] = kind
    return form


def _show_model_fields(form: SpecForm, origin: Origin | None) -> None:
    if origin and origin.mode == "branch":
        form.values["model"] = origin.choose_checkpoint()
        return
    adapters = checkpoint_choices()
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
        form.set_default("warm_start.source", "none")  # The runner's default for an adapter.


def _show_training_fields(form: SpecForm) -> None:
    with st.container(horizontal=True):
        default_unit = "epochs" if form.default("epochs") else "steps"
        unit = st.segmented_control("Length in", ["steps", "epochs"], default=default_unit, required=True)
        form.set_default("epochs", form.default("epochs") or 1.0)
        form.field(unit)
        form.field("tuning")
        form.field("seed")
        form.field("name")
