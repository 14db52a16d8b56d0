"""What earlier runs mean for this one, when it loads their checkpoints."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from rollboard.backend.analysis.differences import differing, settings_of
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.envs.task import Task
from rollboard.backend.schemas.events import Order

_SHAPES_PROMPTS = re.compile(
    r"rollouts\.(max_.*|agent_client)|sampling\.max_.*|dataset\.system|compute\.quantization"
    r"|definition\.(system|template|history)"
)


def lineage_facts(order: Order, folder: RunFolder, task: Task) -> JsonObject:
    """A training run also leaves hashes of its cases, with those that its starting point was trained on."""

    def identity(scenario: Scenario) -> str:
        return hashlib.sha256(task.identity(scenario).encode(errors="replace")).hexdigest()[:16]

    trained_on, unlike = set(map(identity, task.train)), set[str]()
    for earlier in _earlier_runs(order):
        with suppress(OSError):
            trained_on.update(earlier.trained_on.read_text().split())
        with suppress(OSError, ValueError):
            spec = Order.model_validate_json(earlier.order.read_bytes()).spec
            if order.spec.kind == "eval" and spec.task == order.spec.task:
                unlike.update(differing([settings_of(spec), settings_of(order.spec)]))
    if order.spec.kind == "train":
        folder.trained_on.write_text("\n".join(sorted(trained_on)))
    checked = (*task.validation, *task.held_out) if order.spec.kind == "train" else task.held_out
    facts: JsonObject = {"overlapping_cases": sum(identity(each) in trained_on for each in checked)}
    if names := sorted(filter(_SHAPES_PROMPTS.fullmatch, unlike)):
        facts["unlike_training"] = ", ".join(names)
    return facts


def _earlier_runs(order: Order) -> set[RunFolder]:
    home = Home(order.home)
    runs = home.runs.resolve()
    paths = [Path(each).resolve() for each in order.sources.values() if Path(each).is_absolute()]
    return {home.run_folder(each.relative_to(runs).parts[0]) for each in paths if runs in each.parents}
