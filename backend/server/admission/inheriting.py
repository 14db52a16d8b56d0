"""An evaluation of a run's checkpoint asks it as training did, unless it is told otherwise."""

from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import overlay
from rollboard.backend.config.spec import RunSpec
from rollboard.storage import runs

_INHERITED: dict[str, Any] = {
    "model": True,
    "definition": True,
    "dataset": True,
    "sampling": True,
    "rollouts": {"mode", "max_turns", "max_trajectory_tokens", "agent_client"},
    "compute": {"quantization"},
}
_FOR_ANY_DATA = ("system", "grader", "pattern", "json_schema")


def with_training_settings(values: dict[str, Any], spec: RunSpec, connection: Connection) -> dict[str, Any]:
    """From the first policy that is a run on the same task."""
    found = (runs.by_id(connection, policy.partition(":")[0]) for policy in spec.evaluation.policies)
    own = (each for each in found if each and (each["source"], each["task"]) == ("rollboard", spec.task))
    if (run := next(own, None)) is None:
        return values
    trained = RunSpec(**run["spec"])
    inherited = trained.model_dump(mode="json", include=_INHERITED)
    if spec.dataset.source not in (None, trained.dataset.source):
        inherited["dataset"] = {name: inherited["dataset"][name] for name in _FOR_ANY_DATA}
    if spec.dataset.grader != trained.dataset.grader and "grader" in (values.get("dataset") or {}):
        inherited["dataset"] |= {"pattern": None, "json_schema": None, "schema_column": None}
    return overlay(inherited, values)
