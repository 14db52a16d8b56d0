"""Which of an observation's fields reach a prompt, and which must repeat in a replay."""

import re
from collections.abc import Iterable

from rollboard.backend.definition import TaskDefinition

_BOOKKEEPING = re.compile(
    r"metadata|(episode|session|request|trace|run|call)_?id|uuid|nonce|timestamp|"
    r"(\w+_)?(elapsed|latency|duration)(_\w+)?|(created|updated|started|finished)_at|\w+_ms",
    re.IGNORECASE,
)
_GIVEAWAY = re.compile(
    r"done|(\w+_)?rewards?(_\w+)?|(\w+_)?(answer|solution|secret)(_\w+)?|ground_truth|label|expected(_\w+)?",
    re.IGNORECASE,
)


def stable_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    return [
        name for name in names if name not in definition.unstable_fields and not _BOOKKEEPING.fullmatch(name)
    ]


def prompt_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    if definition.fields is not None:
        present = set(names)
        return [name for name in definition.fields if name in present]
    return [name for name in stable_fields(definition, names) if not _GIVEAWAY.fullmatch(name)]
