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
    """Returns its id and its number."""
    run_id = new_id()
    label = label or ("eval" if spec.kind == "eval" else "")
    name = spec.name or "-".join(filter(None, [subject(spec, description), label, run_id[:4]]))
    stored = spec.model_dump(mode="json")
    return run_id, runs.add(
        connection, id=run_id, name=name, spec=stored, **{"created_at": time.time(), **values}
    )


def subject(spec: AnySpec, description: Description | None) -> str:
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
    """No vowels, so it spells no word; a letter first, so YAML never reads it as a number."""
    letters = [letter for letter in string.ascii_lowercase if letter not in "aeiouyl"]
    return secrets.choice(letters) + "".join(secrets.choice([*letters, *"23456789"]) for _ in range(7))
