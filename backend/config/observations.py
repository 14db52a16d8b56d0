"""Which of an observation's fields reach a prompt, and which must repeat in a replay."""

import re
from collections.abc import Iterable

from rollboard.backend.config.definition import TaskDefinition

_BOOKKEEPING = re.compile(
    r"metadata|(episode|session|request|trace|run|call)_?id|uuid|nonce|timestamp|"
    r"(\w+_)?(elapsed|latency)(_\w+)?|(created|updated|started|finished)_at|\w+_ms",
    re.IGNORECASE,
)
_GIVEAWAY = re.compile(
    r"done|(\w+_)?rewards?(_\w+)?|(\w+_)?(answer|solution|secret)(_\w+)?|ground_truth|label|expected(_\w+)?",
    re.IGNORECASE,
)


def prompt_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    if definition.fields is not None:
        present = set(names)
        return [name for name in definition.fields if name in present]
    return [name for name in compared_fields(definition, names) if not looks_like_an_answer(name)]


def compared_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    """Whatever the model is shown is part of the case, even under a bookkeeping name."""
    return [
        name
        for name in names
        if name not in definition.unstable_fields
        and (name in (definition.fields or []) or not _BOOKKEEPING.fullmatch(name))
    ]


def looks_like_an_answer(name: str) -> bool:
    return bool(_GIVEAWAY.fullmatch(name)) and not name.lower().endswith(("_choices", "_options", "_format"))
