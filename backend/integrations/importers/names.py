"""The column names that logs and evaluation tables commonly use, and finding a column by them."""

import re
from collections.abc import Iterable, Mapping

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.metric_names import is_standard_metric, metric_name, normalize

# In each list, the first name that a file has is taken.
STEP_NAMES = (
    *("global_step", "trainer/global_step", "step", "training_step", "_step", "steps"),
    *("iteration", "iter", "update", "episode"),
)
RUN_NAMES = ("run", "run_name", "run_id")
TABLE_NAMES = {
    "policy": ("policy", "agent", "model", "policy_name", "agent_name", "model_name"),
    "case": ("scenario_id", "task_id", "case_id", "question_id", "problem_id", "case", "scenario", "task"),
    "scenario": ("scenario", "task", "category"),
    "seed": ("seed",),
    "reward": ("total_reward", "reward", "score", "episode_reward", "return"),
    "success": ("success", "is_success", "succeeded", "solved", "passed", "correct", "is_correct"),
    "error": ("error", "exception"),
    "prompt": ("prompt", "question"),
    "reply": ("reply", "completion", "response"),
}
TRAINING_ONLY = ("loss", "kl", "learning_rate", "grad_norm", "entropy", "reward_std", "epoch")
KEY_COLUMNS = ("metric", "key", "tag", "name")  # Beside `value`, in a table with a row for each point.

_INDEX = re.compile(r"|index|#|unnamed:_\d+|level_0|_\w*|wall_time|timestamp|__index_level_\d+__")
_NAMES_SHOWN = 30


def is_bookkeeping(column: str) -> bool:
    """Return whether a column holds no result, as with an index or a tracker's clock."""
    return _INDEX.fullmatch(normalize(column)) is not None


def is_known(column: str) -> bool:
    """Return whether a column's name is that of a step, a standard metric or a part of an episode."""
    name = normalize(column.rpartition(" - ")[2])
    parts = (*STEP_NAMES, "value", *(each for names in TABLE_NAMES.values() for each in names))
    return name in parts or is_standard_metric(metric_name(name))


def find_column(candidates: Iterable[str], columns: Iterable[str]) -> str | None:
    """Return the column, as the file spells it, that matches the earliest of the candidates."""
    by_name = {normalize(each): each for each in reversed(list(columns))}
    return next((by_name[name] for name in candidates if name in by_name), None)


def resolve_mapping(mapping: Mapping[str, str], columns: Iterable[str]) -> dict[str, str]:
    """Return the user's mapping with each column as the file spells it."""
    columns = list(columns)
    chosen = {}
    for part, name in mapping.items():
        if (found := name if name in columns else find_column([normalize(name)], columns)) is None:
            raise BadInput(
                f"it has no column {name[:60]!r} to read as {part[:60]}. {format_columns(columns)}"
            )
        chosen[part] = found
    return chosen


def format_columns(columns: Iterable[str]) -> str:
    """Return a sentence that lists the columns, for an error message."""
    return f"Its columns are: {', '.join(repr(each[:60]) for each in list(columns)[:_NAMES_SHOWN])}."
