"""Resolving a run: its complete spec, and the folder or Hub name of each model that it names."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import (
    PLAY_SETTINGS,
    Check,
    Values,
    build_spec,
    flatten,
    nest,
    overlay,
    revise,
    with_evaluation_temperature,
)
from rollboard.backend.config.checks import check_runnable
from rollboard.backend.config.engines import has_several_turns
from rollboard.backend.config.references import is_user_reference, runs_outside_code
from rollboard.backend.config.spec import NAMED_POLICIES, SCRIPTED_POLICIES, RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.envs.registry import TASKS, get_presets, resolve_task
from rollboard.backend.rollouts.policies.server import check_server_reference, is_server
from rollboard.backend.rollouts.sessions.access import token_from_variable
from rollboard.backend.schemas.runs import UNFINISHED
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.checks import CHECKS, Facts, require_fit
from rollboard.backend.server.admission.run_names import with_run_ids
from rollboard.storage import runs
from rollboard.storage.database import Row

_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_POLICY_WORDS = (*NAMED_POLICIES, "trained", "warm-start")
_TRAINING_PACKAGES = ("torch", "transformers", "peft", "trl", "datasets")

_INHERITED: dict[str, Any] = {
    "model": True,
    "definition": True,
    "dataset": True,
    "judge": True,
    "sampling": True,
    "code_timeout_seconds": True,
    "rollouts": {"mode", "scenarios", "max_turns", "max_trajectory_tokens", "agent_client"},
    "compute": {"quantization"},
}
_MAX_EXACT_ANSWER = 80  # Characters. A longer answer can be put in many ways.
_FOR_ANY_DATA = ("system", "grader", "pattern", "json_schema")


def resolve_spec(
    values: dict[str, Any], catalog: Catalog | None = None, check: Check | None = None
) -> RunSpec:
    """Lay the user's values over the task's preset. Without a catalog, the tasks folder is not looked at."""
    spec = build_spec(values, _find_presets(values, catalog), check)
    token_from_variable(spec)
    _check_judge(spec.judge.model)
    if spec.definition is not None and not resolve_task(spec).held_out:
        raise BadInput("definition.scenarios: give at least one held-out seed.")
    return spec


def with_fitting_grader(spec: RunSpec, given: Values, catalog: Catalog) -> RunSpec:
    """Grade short answers that are not math by exact match, unless the user chose a grader."""
    is_open = "dataset.grader" not in flatten(given) and spec.dataset.grader == "math"
    if not (is_open and spec.task == "dataset" and spec.dataset.source):
        return spec
    try:
        catalog.info_with_data(spec)
    except BadInput as error:
        if str(error).startswith("dataset.grader:"):
            exact = spec.model_copy(update={"dataset": spec.dataset.model_copy(update={"grader": "exact"})})
            preview = catalog.info_with_data(exact).dataset_preview
            if preview and all(len(each.answer or "") <= _MAX_EXACT_ANSWER for each in preview.examples):
                return exact
        raise
    return spec


def _check_judge(model: str | None) -> None:
    if model is None:
        return
    if is_server(model):
        try:
            check_server_reference(model)
        except BadInput as error:
            raise BadInput(f"judge.model: {error}") from None
    elif not (_HUB_NAME.fullmatch(model) or (os.path.isabs(model) and os.path.isdir(model))):  # noqa: PTH112, PTH117
        raise BadInput("judge.model: this is no server's address, no Hub name, and no folder on the runner.")


def revise_run(start: Values, changes: Values, catalog: Catalog) -> dict[str, Any]:
    """Return a run's whole settings with `changes`, as `revise` does."""
    if {**start, **changes}.get("kind") == "eval":
        changes = with_evaluation_temperature(changes)
    presets = _find_presets({**start, **changes}, catalog)
    return revise(start, changes, presets, partial(_check_without_io, catalog))


def _find_presets(values: Values, catalog: Catalog | None) -> Mapping[str, Values]:
    if not isinstance(task := values.get("task"), str):
        raise BadInput(f"task: name one of: {', '.join(TASKS)}; or give a URL.")
    if catalog is not None and runs_outside_code(task.strip()):
        return catalog.user_task(task.strip()).presets
    return get_presets(task.strip())


def _check_without_io(catalog: Catalog, spec: RunSpec) -> None:
    """Make those of admission's checks that are quick, so that a preset can give way to them."""
    require_fit(spec, task := catalog.info(spec))
    check_runnable(spec)
    if spec.dataset.source is None:
        for check in CHECKS:
            check(spec, Facts(task, hardware_problem=None, slot_problem=None))


def resolve_run(
    values: dict[str, Any], connection: Connection, home: Home, catalog: Catalog
) -> tuple[RunSpec, dict[str, str]]:
    """Return the complete spec, and where each model that it names is found.

    Beyond `resolve_spec`, it fills in the settings that follow from earlier runs.
    """
    values = with_run_ids(values, connection, home)
    if values.get("kind") == "eval":
        values = with_evaluation_temperature(values)
    spec = resolve_spec(values, catalog)
    if earlier := _runs_played(spec, connection):
        values = _inherit_from_training(values, spec, earlier)
        spec = resolve_spec(values, catalog)
    sources = {
        reference: locate_model(field, reference, connection, home)
        for field, reference in _named_policies(spec)
        if _is_model(field, reference, connection, catalog)
    }
    if spec.kind == "train" and _has_been_trained(sources[spec.model], home):
        # Unless asked for: a warm start would undo what it has learnt.
        values = overlay({"warm_start": {"source": "none"}}, values)
    if spec.runs_grpo and spec.engine == "unsloth":
        values = _with_single_replies(values, spec, catalog.info(spec))
    spec = resolve_spec(values, catalog, partial(_check_without_io, catalog))
    if spec.kind == "train" and spec.warm_start.kind == "function":
        if runs.by_id(connection, run_id := spec.warm_start.source.partition(":")[0]):
            raise BadInput(
                f"warm_start.source: give {run_id} alone for its episodes. Its weights go in model."
            )
        catalog.require_policy("warm_start.source", spec.warm_start.source)
    return spec, sources


def _with_single_replies(values: dict[str, Any], spec: RunSpec, task: TaskInfo) -> dict[str, Any]:
    """Train a task of several turns from stored states, unless `values` choose a mode."""
    if not (has_several_turns(spec, task.max_turns) and "states" in task.modes):
        return values
    source = "expert" if task.has_expert else "random"
    return overlay({"rollouts": {"mode": "states", "state_source": source}}, values)


def resolve_as_trained(values: Values, policy: str, connection: Connection) -> RunSpec | None:
    """Return the spec with which an evaluation would play `policy`, if that is a run on the same task."""
    if runs.by_id(connection, policy.partition(":")[0]) is None:
        return None
    values = overlay(values, {"kind": "eval", "evaluation": {"policies": [policy]}})
    earlier = _runs_played(spec := resolve_spec(values), connection)
    return resolve_spec(_inherit_from_training(values, spec, earlier)) if earlier else None


def locate_policy(
    reference: str, spec: RunSpec, connection: Connection, home: Home, catalog: Catalog
) -> str | None:
    """Return where a policy's model is found, or None for a script, a function or a server."""
    if reference == "base":
        return locate_model("model", spec.model, connection, home)
    if reference in SCRIPTED_POLICIES or not _is_model("policy", reference, connection, catalog):
        return None
    return locate_model("policy", reference, connection, home)


def _has_been_trained(source: str, home: Home) -> bool:
    """Whether it is an adapter, or a full model that a run saved."""
    if not Path(source).is_absolute():
        return False
    is_adapter = os.path.isfile(Path(source, "adapter_config.json"))  # noqa: PTH113
    return is_adapter or Path(source).is_relative_to(home.runs)


def _named_policies(spec: RunSpec) -> list[tuple[str, str]]:
    """Return (setting, reference) for each policy that the spec names, except the task's scripted ones."""
    named = [("evaluation.policies", each) for each in spec.evaluation.policies]
    policies = [("model", spec.model) if name == "base" else (field, name) for field, name in named]
    policies += [("model", spec.model)] if spec.kind == "train" else []
    policies += [("evaluation.fallback", spec.evaluation.fallback)] if spec.evaluation.fallback else []
    return [(field, name) for field, name in policies if field == "model" or name not in SCRIPTED_POLICIES]


def _is_model(field: str, reference: str, connection: Connection, catalog: Catalog) -> bool:
    """Whether a reference names a model. One that names a server or a function is validated on the way."""
    if field == "model":
        return True
    is_function = is_user_reference(reference) and not runs.by_id(connection, reference.partition(":")[0])
    if is_function:
        catalog.require_policy(field, reference)
    elif field == "evaluation.fallback":
        raise BadInput(f"{field}: give expert, random, or FILE:FUNCTION from the tasks folder.")
    elif is_server(reference):
        check_server_reference(reference)
    else:
        return True
    return False


def locate_model(field: str, reference: str, connection: Connection, home: Home) -> str:
    """Turn a run's id, RUN:CHECKPOINT, a folder or a Hub name into an absolute path or a Hub name."""
    if not all(find_spec(package) for package in _TRAINING_PACKAGES):
        raise BadInput(
            "model: the runner lacks the packages that load models. Install Rollboard with its train extra: "
            'pip install ".[train]" in a checkout, or pip install "rollboard[train] @ URL". '
            "For a runner elsewhere, set ROLLBOARD_URL."
        )
    run_id, _, checkpoint = reference.partition(":")
    if run := runs.by_id(connection, run_id):
        return str(home.run_folder(run_id).path / _checkpoint_path(field, run, checkpoint, connection))
    # Unlike pathlib's, these do not raise on an unknown user or an overlong name.
    if os.path.isdir(folder := os.path.expanduser(reference)):  # noqa: PTH111, PTH112
        return str(Path(folder).resolve())
    if field != "model" and get_close_matches(reference.lower(), _POLICY_WORDS, cutoff=0.8):
        raise BadInput(
            f"{field}: there is no policy {reference}. Use expert, random or base; "
            "a run's id or name for its trained policy; or RUN:warm-start."
        )
    if not _HUB_NAME.fullmatch(reference):
        raise BadInput(
            f"{field}: this is no folder on the runner, no run's id or name, and no Hub name such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return reference


def _checkpoint_path(field: str, run: Row, name: str, connection: Connection) -> str:
    if run["status"] in UNFINISHED and not name:
        raise BadInput(
            f"{field}: run {run['id']} has not finished. Wait for it, or name one of its checkpoints."
        )
    saved: dict[str, str] = {
        each["name"]: each["path"] for each in runs.list_checkpoints(connection, run["number"])
    }
    if (name or "trained") not in saved:
        choices = ", ".join(f"{run['id']}:{each}" for each in saved)
        hint = f"Choose from: {choices}." if saved else "It saved none."
        raise BadInput(f"{field}: run {run['id']} has no checkpoint named {name or 'trained'}. {hint}")
    return saved[name or "trained"]


def _runs_played(spec: RunSpec, connection: Connection) -> dict[str, RunSpec]:
    """Return the spec of each run on the same task whose checkpoint this one loads, by id."""
    found = (runs.by_id(connection, reference.partition(":")[0]) for _, reference in _named_policies(spec))
    return {
        run["id"]: RunSpec(**run["spec"])
        for run in found
        if run and (run["source"], run["task"]) == ("rollboard", spec.task)
    }


def _inherit_from_training(values: Values, spec: RunSpec, earlier: dict[str, RunSpec]) -> dict[str, Any]:
    """Have a run's checkpoint played as its training did, unless `values` say otherwise.

    The prompt and the constraint always carry over. The first run among the policies also gives its limits
    and its data.
    """
    (first, first_spec), *others = earlier.items()
    play, given = _play_settings(first_spec), flatten(values)
    for run_id, other in others:
        theirs = _play_settings(other)
        if differing := [name for name in play if name not in given and play[name] != theirs[name]]:
            raise BadInput(
                f"evaluation.policies: runs {first} and {run_id} were trained with different "
                f"{' and '.join(differing)}. Evaluate each by itself and compare the two evaluations, "
                "or give those settings to play both alike."
            )
    values = overlay(nest(play), values)
    listed = (earlier.get(policy.partition(":")[0]) for policy in spec.evaluation.policies)
    if (trained := next(filter(None, listed), None)) is None:
        return values
    inherited = trained.model_dump(mode="json", include=_INHERITED)
    if spec.dataset.source not in (None, trained.dataset.source):
        inherited["dataset"] = {name: inherited["dataset"][name] for name in _FOR_ANY_DATA}
    if spec.dataset.grader != trained.dataset.grader and "grader" in (values.get("dataset") or {}):
        inherited["dataset"] |= {"pattern": None, "json_schema": None, "schema_column": None}
    if spec.judge.model not in (None, trained.judge.model):  # A key belongs to its own server.
        inherited["judge"]["api_key_variable"] = None
    return overlay(inherited, values)


def _play_settings(spec: RunSpec) -> dict[str, Any]:
    settings = flatten(spec.model_dump(mode="json"))
    return {name: settings[name] for name in PLAY_SETTINGS}
