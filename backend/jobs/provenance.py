"""The facts needed to repeat a run."""

import hashlib
import os
import platform
import resource
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from rollboard.backend.episodes import JsonObject
from rollboard.backend.home import Home
from rollboard.backend.spec import RunSpec
from rollboard.backend.tasks.base import Task
from rollboard.backend.user.references import is_user_reference, locate

_PACKAGES = ("rollboard", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "websockets")


def software_and_task(spec: RunSpec, task: Task, home: Home) -> JsonObject:
    versions: JsonObject = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    keys = " ".join(scenario.key for scenario in (*task.train, *task.validation, *task.held_out))
    facts: JsonObject = {
        "seed": spec.seed,
        "versions": versions,
        "platform": platform.platform(),
        "cpu_cores": os.cpu_count(),
        "environment": spec.server or "bundled",
        "scenarios_hash": hashlib.sha256(keys.encode()).hexdigest()[:16],
    }
    if is_user_reference(spec.task):
        facts["task_file_hash"] = hashlib.sha256(locate(home, spec.task)[0].read_bytes()).hexdigest()[:16]
    return facts


def peak_memory() -> JsonObject:
    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
