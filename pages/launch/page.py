"""The launch page: settings on the left, and their summary with the Start button on the right.

The form starts from a task and a preset, from a TRL recipe, or from an existing run (see `origin`). A script
from the tasks folder gets a form of its own (see `script`).
"""

import json
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.config.building import flatten, nest
from rollboard.backend.config.outside_spec import require_run_spec
from rollboard.backend.config.references import SUITES
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.urls import is_address
from rollboard.backend.schemas.tasks import Script, TaskInfo, TasksFolder
from rollboard.pages.components import linked
from rollboard.pages.components.drafts import draft, link_draft
from rollboard.pages.components.navigation import link
from rollboard.pages.components.spec_form import FIELDS, SpecForm
from rollboard.pages.components.widgets import (
    checkpoint_choices,
    hashed_key,
    linked_tabs,
    notice,
    scripted_policies,
    title,
)
from rollboard.pages.data.connection import client
from rollboard.pages.launch import dataset, engine, recipe, script, summary, sweep_form, url_task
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
    *("rollouts.search_rounds", "rollouts.ahead"),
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
    settings, other_ways = settings.container(), settings.container()
    folder = client().tasks_folder()  # Before the tasks, or one that loads in between would be missed.
    with settings:
        form = _form_from_origin(origin, folder) if origin else _form_from_choices(folder, other_ways)
    if isinstance(form, Script):
        with settings:
            parameters = script.show_form(form, origin.values if origin else {})
        with side, st.container(border=True, key="launch-summary"):
            script.show_summary(form, parameters, origin)
        return
    task, is_training = form.task, form.values["kind"] == "train"
    with settings:
        engine.show_replaced(form.values.get("engine"), form.typed, "your")
        beside_dataset = _show_source_fields(task, form)
        if is_training:
            _show_model_fields(form, origin)
            _show_length(form)
        else:
            _show_eval_fields(task, form, [name for file in folder.files for name in file.policies])
        place = st.container()
        with st.expander("Advanced", icon=":material/tune:", **linked.flag("advanced")):
            first = ["tuning", "seed", "name"] if is_training else ["model", "seed", "name"]
            form.grid([name for name in first if name not in engine.fixed_settings(form)])
            trl_json = _show_tabs(task, form)
        with place:
            sweep = None if origin and origin.mode == "edit" else sweep_form.show(form)
    if not origin:
        with other_ways:
            _show_other_tasks(task, folder)
    link_draft("launch")
    chosen = None if origin else _chosen_task(task.name, form.values)
    if origin:
        # These have no widget, so the runner's refusal of the run's own values could not be put right.
        replaced = engine.replaced_settings(form.values.get("engine"), origin.values)
        values = origin.values_with(nest(form.given | replaced), task)
    else:
        values = nest(form.given) | ({"definition": chosen.values["definition"]} if chosen else {})
    with side, st.container(border=True, key="launch-summary"):
        picked = chosen.choices if chosen else ()
        spec = summary.show(task, values, trl_json, sweep, origin, picked, beside_dataset)
        if form.typed:
            st.button("Undo my changes", icon=":material/undo:", type="tertiary", on_click=form.typed.clear)
    if spec is not None:
        form.follow(spec)


def _show_tabs(task: TaskInfo, form: SpecForm) -> str:
    """Draw the remaining settings in tabs, and return the JSON typed for other GRPOConfig fields."""
    shown = {name: prefix for name, prefix in _TABS.items() if _remaining_fields(task, form, prefix)}
    trl_json = ""
    for tab, (name, prefix) in zip(linked_tabs("tab", list(shown)), shown.items(), strict=True):
        with tab:
            if name == "Rollouts" and "rollouts.mode" not in engine.fixed_settings(form):
                form.field("rollouts.mode", choices=task.modes)
            form.grid(_remaining_fields(task, form, prefix))
            if name == "GRPO" and not engine.fixed_settings(form):
                trl_json = st.text_input(
                    "Other GRPOConfig fields, as JSON",
                    placeholder='{"epsilon_high": 0.28}',
                    help=f"{FIELDS['trl'].description} (`trl`)",
                    **form.kept("trl", json.dumps(form.trl) if form.trl else ""),
                )
    return trl_json


def _remaining_fields(task: TaskInfo, form: SpecForm, prefix: str) -> list[str]:
    """Return the settings under `prefix` that have no widget yet and can matter, given the choices so far."""
    settled = engine.fixed_settings(form) | form.values
    mode = settled.get("rollouts.mode")
    unused = {
        _TRAINING_ONLY: form.values["kind"] == "eval",
        ("evaluation.api_key",): form.values["kind"] == "train",
        ("evaluation.policies", "rollouts.mode"): True,
        ("lora.",): settled.get("tuning") == "full",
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
        if name.startswith(prefix) and not name.startswith(hidden) and name not in settled
    ]


def _show_source_fields(task: TaskInfo, form: SpecForm) -> DeltaGenerator | None:
    """Draw the task's server and dataset fields. Return the place beside the dataset's path, if any."""
    if task.takes_endpoint and not is_address(task.name):
        form.field("endpoint", "Your own server for this task (optional)")
    return None if task.dataset == "none" else dataset.show_source(form)


def _show_eval_fields(task: TaskInfo, form: SpecForm, functions: list[str]) -> None:
    scripts = scripted_policies(task)
    adapters = checkpoint_choices()
    chosen = form.default("evaluation.policies") or scripts or ["base"]
    form.values["evaluation.policies"] = st.multiselect(
        "Policies",
        list(dict.fromkeys(["base", *scripts, *functions, *adapters, *form.typed.get("policies", chosen)])),
        format_func=lambda each: adapters.get(each, each),
        accept_new_options=True,
        help="Choose, or type a model's name or an OpenAI-compatible server as `http://host:8000/v1#MODEL`.",
        **form.kept("policies", chosen, "default"),
    )


def _url_task() -> dict[str, tuple[TaskInfo, dict[str, Any]]]:
    """Return the task that the endpoint page handed over and its settings, by name, if there is one."""
    handed = draft("launch").get("url_task")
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


def _chosen_task(name: str, picked: dict[str, Any]) -> url_task.ChosenTask | None:
    if (handed := _url_task().get(name)) is None:
        return None
    return url_task.choose(handed[1], picked["preset"], picked["kind"], picked.get("engine", "trl"))


def _form_from_origin(origin: Origin, folder: TasksFolder) -> SpecForm | Script:
    run = origin.run
    if run.source == "script" and origin.mode != "branch":
        if (found := next((each for each in folder.scripts if each.name == run.task), None)) is None:
            raise NotFound(f"The script {run.task} is no longer in the tasks folder, or cannot be read.")
        return found
    preset = require_run_spec(run.spec, "Rollboard cannot run it again").preset
    try:
        task = client().task_info(origin.values)
    except BadInput:  # Its dataset may have moved, which the form is there to put right.
        task = client().task_info({"task": run.task})
    form = SpecForm(task, preset, origin.values, f"{origin.mode}-{run.id}")
    form.values["kind"] = run.kind
    if run.kind == "train":
        form.values["engine"] = engine.show_picker(origin.values["engine"])
        engine.describe(form.values["engine"])
        engine.show_replaced(form.values["engine"], origin.values, "this run's")
    return form


def _form_from_choices(folder: TasksFolder, other_ways: DeltaGenerator) -> SpecForm | Script:
    """Draw the pickers of task, preset and kind of run. Return the form for them, or the chosen script."""
    found: list[TaskInfo | Script] = [
        *client().known_tasks(),
        *(task for task, _ in _url_task().values()),
        *folder.scripts,
        *_linked_suite_task(),
    ]
    tasks = {task.name: task for task in found}
    choices, about = st.container(horizontal=True), st.container()
    with other_ways:
        uploaded = recipe.show()
    first = (uploaded.values.get("task") if uploaded else None) or next(iter(tasks))
    with choices:
        options = linked.choice("task", list(tasks), first if first in tasks else None)
        task = tasks[st.selectbox("Task", list(tasks), help=FIELDS["task"].description, **options)]
        if isinstance(task, Script):
            return task
        preset = st.segmented_control(
            "Preset",
            list(task.presets),
            required=True,
            format_func=str.upper,
            help="Fills in what you leave as it is. CPU suits any machine; GPU trains a larger model.",
            **linked.choice("preset", list(task.presets), _usual_preset(task)),
        )
        options = linked.choice("kind", list(_KINDS))
        kind = st.segmented_control(
            "Run", list(_KINDS), required=True, format_func=_KINDS.__getitem__, **options
        )
        trainer = {"engine": engine.show_picker()} if kind == "train" else {}
    assert preset and kind
    start = recipe.form_values(uploaded, task, preset) if uploaded else None
    with about:
        st.text(task.description)
        if preset == "gpu" and not _has_gpu():
            notice("warning", "The runner has no GPU", "This preset will run on its CPU, slowly.")
        engine.describe(trainer.get("engine"))
        engine.show_replaced(trainer.get("engine"), start or {}, "the recipe's")
    if chosen := _chosen_task(task.name, {"preset": preset, "kind": kind, **trainer}):
        task, start = chosen.info, start or chosen.values
    usual = (start or {"task": task.name, "preset": preset}) | trainer
    form = SpecForm(task, preset, usual, hashed_key("recipe", uploaded.values) if uploaded else "")
    for setting, value in flatten(start or {}).items():
        form.set_default(setting, value)
    if inspected := draft("launch").get("endpoints", {}).get(task.name):  # From the endpoint page.
        form.set_default("endpoint", inspected)
    form.values |= {"kind": kind, **trainer}
    return form


def _usual_preset(task: TaskInfo) -> str | None:
    return "gpu" if _has_gpu() and "gpu" in task.presets else None


def _has_gpu() -> bool:
    if "has_gpu" not in st.session_state:  # Asking takes a moment, and the answer stays.
        st.session_state["has_gpu"] = bool(client().queue().gpus or client().host().gpus)
    return bool(st.session_state["has_gpu"])


def _show_other_tasks(task: TaskInfo, folder: TasksFolder) -> None:
    is_url_task = task.name in _url_task()
    link("endpoint", "Edit this task" if is_url_task else "Or make a task from an OpenEnv URL", "cable")
    st.text_input(
        "Or name an environment of Gymnasium, TextArena, Reasoning Gym or verifiers",
        placeholder="gym:FrozenLake-v1, textarena:GuessTheNumber-v0, reasoning-gym:leg_counting",
        key="suite-task",
        on_change=lambda: st.query_params.update(task=st.session_state["suite-task"].strip()),
    )
    script.show_folder_status(folder)


def _show_model_fields(form: SpecForm, origin: Origin | None) -> None:
    if origin and origin.mode == "branch":
        form.values["model"] = origin.choose_checkpoint()
        return
    adapters = checkpoint_choices()
    with st.container(horizontal=True):
        sources = ["Hub or folder", "Earlier run"]
        if (
            st.segmented_control(
                "Start from", sources, required=True, **form.kept("from", sources[0], "default")
            )
            == sources[0]
        ):
            form.field("model")
            return
        form.values["model"] = st.selectbox(
            "Checkpoint",
            list(adapters),
            format_func=adapters.__getitem__,
            placeholder="No run has saved a checkpoint yet",
            help="An adapter is trained further as it is, so the LoRA settings are not used.",
            **form.kept("checkpoint", next(iter(adapters), None), list(adapters)),
        )
        form.set_default("warm_start.source", "none")  # The runner's default for an adapter.


def _show_length(form: SpecForm) -> None:
    with st.container(horizontal=True):
        options = form.kept("unit", "epochs" if form.default("epochs") else "steps", "default")
        unit = st.segmented_control("Length in", ["steps", "epochs"], required=True, **options)
        form.set_default("epochs", form.default("epochs") or 1.0)
        form.field(unit or "steps")
