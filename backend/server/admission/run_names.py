"""Replacing runs' names with their ids in settings, so that a later rename or namesake changes no spec."""

import os
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import Values, flatten, nest, overlay
from rollboard.backend.config.references import is_user_reference
from rollboard.backend.config.spec import NAMED_POLICIES
from rollboard.backend.core.home import Home
from rollboard.backend.rollouts.policies.server import is_server
from rollboard.backend.server.queries.lookup import require_one
from rollboard.storage import runs

_SETTINGS = ("model", "evaluation.policies", "warm_start.source")


def with_run_ids(values: Values, connection: Connection, home: Home) -> dict[str, Any]:
    """Return the values with `to_run_id` applied to each setting that may name a run."""

    def convert(value: object) -> object:
        return to_run_id(value, connection, home) if isinstance(value, str) else value

    changes = {
        name: list(map(convert, value)) if isinstance(value, list) else convert(value)
        for name, value in flatten(values).items()
        if name in _SETTINGS
    }
    return overlay(values, nest(changes))


def to_run_id(reference: str, connection: Connection, home: Home) -> str:
    """Turn NAME or NAME:CHECKPOINT into the same with the run's id. Any other reference is returned as it is.

    Whatever else the text could mean comes first, but for a Hub name. Raises BadInput for a shared name.
    """
    text = reference.strip()
    if not text.isprintable() or _has_other_meaning(text, connection, home):
        return reference
    for name in (text, text.rpartition(":")[0]):  # A name may hold a colon itself.
        found = runs.by_name(connection, name) if name else []
        # A run that is named after its model does not hide that model.
        if found and all(each["spec"].get("model") != text for each in found):
            return str(require_one("run", name, found)["id"]) + text.removeprefix(name)
    return reference


def _has_other_meaning(text: str, connection: Connection, home: Home) -> bool:
    before_colon = text.partition(":")[0]
    return (
        text in (*NAMED_POLICIES, "none")
        or is_server(text)
        or runs.by_id(connection, before_colon) is not None
        or os.path.isdir(os.path.expanduser(text))  # noqa: PTH111, PTH112
        or (is_user_reference(text) and (home.tasks / f"{before_colon.removesuffix('.py')}.py").is_file())
    )
