"""The facts that a run records so that it can be repeated and its scores trusted."""

import hashlib
import os
import platform
import re
import resource
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from rollboard.backend.analysis.differences import find_differences, flatten_settings
from rollboard.backend.config.references import SUITES, is_suite_task, is_user_reference, resolve_reference
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.envs.task import Task
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.transcripts import copy_path, identity_in, parse_copy, without_evaluated_cases

_PACKAGES = ("rollboard", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "websockets")

_PROMPT_SETTINGS = re.compile(
    r"rollouts\.(max_.*|agent_client|constrained|reasoning_tokens|prompt)|sampling\.max_.*"
    r"|sampling\.chat_template_kwargs"
    r"|dataset\.(system|template|whole_question)"
    r"|compute\.quantization|definition\.(system|template|history)"
)


def software_and_task_facts(spec: RunSpec, task: Task, home: Home) -> JsonObject:
    """Return the seed, package versions and platform, with hashes of the scenarios and a user's task file."""
    versions: JsonObject = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    facts: JsonObject = {
        "seed": spec.seed,
        "versions": versions,
        "platform": platform.platform(),
        "cpu_cores": os.cpu_count(),
        "environment": spec.server or "bundled",
        "scenarios_hash": scenarios_hash([*task.train, *task.validation, *task.held_out]),
    }
    if is_suite_task(home, spec.task):
        package = SUITES[spec.task.partition(":")[0]]
        versions[package] = version(package)
    elif is_user_reference(spec.task):
        facts["task_file_hash"] = user_file_hash(home, spec.task)
    return facts


def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def user_file_hash(home: Home, reference: str) -> str:
    return file_hash(resolve_reference(home, reference)[0])


def scenarios_hash(scenarios: Sequence[Scenario]) -> str:
    return hashlib.sha256(" ".join(each.key for each in scenarios).encode()).hexdigest()[:16]


def hashes_as_extended(scenarios: Sequence[Scenario], added: Sequence[Scenario]) -> Iterator[str]:
    """Yield the `scenarios_hash` of `scenarios` with the first of `added`, the first two, and so on."""
    digest = hashlib.sha256(" ".join(each.key for each in scenarios).encode())
    for each in added:
        digest.update(f" {each.key}".encode())
        yield digest.hexdigest()[:16]


def peak_memory() -> JsonObject:
    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


def lineage_facts(order: JobOrder, folder: RunFolder, task: Task) -> JsonObject:
    """Compare this run with the earlier runs whose checkpoints it loads.

    The facts say how many evaluated cases were trained on and, for an evaluation, which settings that affect
    prompts differ from training's. A training run also writes hashes of its cases to its folder, with those
    of its warm start's episodes and those that its starting point was trained on.
    """

    def identity(scenario: Scenario) -> str:
        return hashlib.sha256(identity_in(task, scenario).encode(errors="replace")).hexdigest()[:16]

    trained_on, changed = set(map(identity, task.train)), set[str]()
    with suppress(FileNotFoundError):
        transcripts = without_evaluated_cases(parse_copy(copy_path(folder).read_text("utf-8")), task)
        trained_on.update(identity(each.scenario) for each in transcripts if each.scenario)
    for earlier in _earlier_runs(order):
        with suppress(OSError):
            trained_on.update(earlier.trained_on.read_text().split())
        with suppress(OSError, ValueError):
            spec = JobOrder.model_validate_json(earlier.order.read_bytes()).spec
            if order.spec.kind == "eval" and spec.task == order.spec.task:
                changed.update(find_differences([flatten_settings(spec), flatten_settings(order.spec)]))
    if order.spec.kind == "train":
        folder.trained_on.write_text("\n".join(sorted(trained_on)))
    checked = (*task.validation, *task.held_out) if order.spec.kind == "train" else task.held_out
    facts: JsonObject = {"overlapping_cases": sum(identity(each) in trained_on for each in checked)}
    if names := sorted(filter(_PROMPT_SETTINGS.fullmatch, changed)):
        facts["unlike_training"] = ", ".join(names)
    return facts


def _earlier_runs(order: JobOrder) -> set[RunFolder]:
    home = Home(order.home)
    runs = home.runs.resolve()
    paths = [Path(each).resolve() for each in order.sources.values() if Path(each).is_absolute()]
    return {home.run_folder(each.relative_to(runs).parts[0]) for each in paths if runs in each.parents}
