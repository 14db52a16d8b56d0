"""Giving a run its id, its name and its row."""

import re
import secrets
import string
import time
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import Connection

from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec
from rollboard.backend.schemas.endpoints import Description
from rollboard.storage import runs


def add_run(
    connection: Connection, spec: AnySpec, description: Description | None, label: str = "", **values: Any
) -> tuple[str, int]:
    """Insert a run, and return its id and its row number.

    If the spec has no name, one is made from the task, `label` and the id. `values` are further columns.
    """
    run_id = new_id()
    label = label or ("eval" if spec.kind == "eval" else "")
    name = spec.name or "-".join(filter(None, [task_label(spec, description), label, run_id[:4]]))
    stored = spec.model_dump(mode="json")
    return run_id, runs.add(
        connection, id=run_id, name=name, spec=stored, **{"created_at": time.time(), **values}
    )


def task_label(spec: AnySpec, description: Description | None) -> str:
    """Return a short name for a spec's task, with which default run and sweep names begin."""
    if isinstance(spec, OutsideSpec):
        return spec.task.rpartition(".")[0] or spec.task
    if spec.definition is None:
        return spec.task
    stated = description and description.metadata.get("name")
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", str(stated or urlsplit(spec.task).hostname))
    return (
        "-".join(word for word in map(str.lower, words) if word not in ("env", "environment"))[:40] or "env"
    )


def new_id() -> str:
    """Return a random id of eight characters.

    It has no vowels, so it spells no word, and begins with a letter, so YAML never reads it as a number.
    """
    letters = [letter for letter in string.ascii_lowercase if letter not in "aeiouyl"]
    return secrets.choice(letters) + "".join(secrets.choice([*letters, *"23456789"]) for _ in range(7))
