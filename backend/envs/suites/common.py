"""What the suites share: seeds, and refusing unknown names and code that would run a model's reply."""

import inspect
import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from rollboard.backend.core.errors import BadInput

SEEDS: dict[str, Any] = {
    "train_seeds": range(512),
    "validation_seeds": range(1_000_000, 1_000_064),
    "held_out_seeds": range(2_000_000, 2_000_160),
}
_RUNS_TEXT = r"((?<![\w.])(eval|exec)|\bparse_expr|\bsympify)\(\s*"  # SymPy's parsers call eval.


def require_known(name: str, known: Collection[str]) -> None:
    if name not in known:
        close = get_close_matches(name, known, 3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise BadInput(f"the suite has no such name.{hint}")


def refuse_if_text_is_run(kind: type, argument: str = "") -> None:
    """Raise BadInput if a game's or a scorer's module evaluates text, or only this `argument`, as Python."""
    if re.search(_RUNS_TEXT + argument, inspect.getsource(inspect.getmodule(kind) or kind)):
        raise BadInput("its code evaluates text as Python, so a model's reply could run on the runner.")
