"""Checks that need the runner's machine or its store, made before a run is queued."""

import os
import re
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.endpoints.access import token_from_variable
from rollboard.backend.errors import BadInput
from rollboard.backend.home import Home
from rollboard.backend.records import UNFINISHED
from rollboard.backend.spec import NAMED_POLICIES, SCRIPTED_POLICIES, RunSpec
from rollboard.backend.spec_building import build_spec, overlay
from rollboard.backend.tasks import TASKS, presets_for, task_for
from rollboard.backend.tasks.base import Task
from rollboard.storage import runs
from rollboard.storage.database import Row

_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_POLICY_WORDS = (*NAMED_POLICIES, "trained", "warm-start")
_TRAINING_PACKAGES = ("torch", "transformers", "peft", "trl", "datasets")


def whole_spec(values: dict[str, Any]) -> RunSpec:
    if not isinstance(values.get("task"), str):
        raise BadInput(f"task: name one of: {', '.join(TASKS)}; or give a URL.")
    spec = build_spec(values, presets_for(values["task"].strip()))
    token_from_variable(spec)
    if spec.definition is not None and not task_for(spec).held_out:
        raise BadInput("definition.scenarios: give at least one held-out seed.")
    return spec


def admit(values: dict[str, Any], connection: Connection, home: Home) -> tuple[RunSpec, dict[str, str]]:
    """The whole spec, and where each model that it names is found."""
    spec = whole_spec(values)
    _check_against_task(spec, task_for(spec))
    sources = {
        reference: locate_model(field, reference, connection, home) for field, reference in _models(spec)
    }
    if spec.kind == "train" and _is_adapter(sources[spec.model]):
        # Unless asked for: a warm start on random actions would undo what the adapter has learnt.
        spec = whole_spec(overlay({"warm_start": {"source": "none"}}, values))
    return spec, sources


def _is_adapter(source: str) -> bool:
    return Path(source).is_absolute() and os.path.isfile(Path(source, "adapter_config.json"))  # noqa: PTH113


def _check_against_task(spec: RunSpec, task: Task) -> None:
    if spec.kind == "train" and spec.grpo.prompts_per_step > len(task.train):
        raise BadInput(
            f"grpo.prompts_per_step: must be at most the task's {len(task.train)} training scenarios."
        )
    if task.expert is None and spec.warm_start.source == "expert":
        raise BadInput(f"warm_start.source: the task {task.name} has no expert. Use random.")
    if task.expert is None and "expert" in spec.evaluation.policies:
        raise BadInput(f"evaluation.policies: the task {task.name} has no expert.")


def _models(spec: RunSpec) -> list[tuple[str, str]]:
    if spec.kind == "train":
        return [("model", spec.model)]
    return [
        ("model", spec.model) if policy == "base" else ("evaluation.policies", policy)
        for policy in spec.evaluation.policies
        if policy not in SCRIPTED_POLICIES
    ]


def locate_model(field: str, reference: str, connection: Connection, home: Home) -> str:
    """A Hub name or an absolute path."""
    if not all(find_spec(package) for package in _TRAINING_PACKAGES):
        raise BadInput(
            "model: the runner lacks the packages that load models. Install Rollboard with its train extra: "
            'pip install ".[train]" in a checkout, or pip install "rollboard[train] @ URL".'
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
            "a run's id for its trained policy; or RUN:warm-start."
        )
    if not _HUB_NAME.fullmatch(reference):
        raise BadInput(
            f"{field}: this is no folder on the runner, no run's id and no Hub name such as "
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
        raise BadInput(f"{field}: run {run['id']} has no adapter named {name or 'trained'}. {hint}")
    return saved[name or "trained"]
