"""The facts needed to repeat a run."""

import hashlib
import os
import platform
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.home import Home
from rollboard.backend.envs.plugins.references import is_user_reference, locate
from rollboard.backend.envs.task import Task

_PACKAGES = ("rollboard", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "websockets")


def software_and_task(spec: RunSpec, task: Task, home: Home) -> JsonObject:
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
    if is_user_reference(spec.task):
        facts["task_file_hash"] = hashlib.sha256(locate(home, spec.task)[0].read_bytes()).hexdigest()[:16]
    return facts


def scenarios_hash(scenarios: Sequence[Scenario]) -> str:
    return hashlib.sha256(" ".join(each.key for each in scenarios).encode()).hexdigest()[:16]


def peak_memory() -> JsonObject:
    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
