"""How runs differ in their settings and software."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from rollboard.backend.config.building import flatten
from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.runs import Run

_PROVENANCE = (
    "versions",
    "model_revision",
    "device",
    "dtype",
    "platform",
    "scenarios_hash",
    "task_file_hash",
)
# These change what a policy is shown, allowed or rewarded for, so they make scores incomparable.
_AFFECTS_SCORES = re.compile(
    r"task|endpoint|rollouts\.(max_.*|agent_client|constrained|reasoning_tokens|prompt)|sampling\.max_.*"
    r"|sampling\.chat_template_kwargs|dataset\..*|definition\.(?!scenarios).*"
)


def find_differences(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[JsonValue]]:
    """Return the keys whose values are not equal in all rows, with each row's value (None if it has none)."""
    names = dict.fromkeys(name for row in rows for name in row)
    values = {name: [row.get(name) for row in rows] for name in names}
    return {name: each for name, each in values.items() if any(value != each[0] for value in each)}


def flatten_settings(spec: AnySpec) -> dict[str, Any]:
    """Return a spec's settings by dotted name, without the run's name."""
    if isinstance(spec, OutsideSpec):
        return {**spec.settings, **spec.model_dump(include={"source", "task", "model"})}
    return flatten(spec.model_dump(mode="json", exclude={"name"}, exclude_none=True))


def flatten_versions(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return the provenance that identifies a run's software, hardware and data, by dotted name."""
    facts = flatten({name: provenance[name] for name in _PROVENANCE if name in provenance})
    return {name.removeprefix("versions."): value for name, value in facts.items()}


def confounding_settings(specs: Sequence[RunSpec]) -> list[str]:
    """Return the settings that differ between the specs and can change a score by themselves."""
    differing = find_differences([flatten_settings(spec) for spec in specs])
    temperatures = {spec.evaluation.effective_temperature for spec in specs}
    decoding = ["evaluation.temperature"] if len(temperatures) > 1 else []
    return [*filter(_AFFECTS_SCORES.fullmatch, differing), *decoding]


def group_replicates(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that have the same spec, code and software, and differ only in their seed.

    No group has a seed twice. A run that other code trained is a group of its own.
    """
    families: dict[tuple[str, int], list[Run]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for run in runs:
        if isinstance(run.spec, OutsideSpec):  # Its code is not known.
            families[run.id, 0] = [run]
            continue
        key = json.dumps(
            [flatten_settings(run.spec) | {"seed": 0}, flatten_versions(run.provenance)], sort_keys=True
        )
        families.setdefault((key, repeats[key, run.spec.seed]), []).append(run)
        repeats[key, run.spec.seed] += 1
    return list(families.values())
