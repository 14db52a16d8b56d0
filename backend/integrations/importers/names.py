"""The names that logs and tables give their columns, and what they stand for."""

import re
from collections.abc import Iterable, Mapping

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.metric_names import is_usual_metric, metric_name, plain

# The first that a file has is taken.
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
    """Such as an index column or a tracker's clock."""
    return _INDEX.fullmatch(plain(column)) is not None


def is_known(column: str) -> bool:
    name = plain(column.rpartition(" - ")[2])
    parts = (*STEP_NAMES, "value", *(each for names in TABLE_NAMES.values() for each in names))
    return name in parts or is_usual_metric(metric_name(name))


def first_of(usual: Iterable[str], columns: Iterable[str]) -> str | None:
    by_name = {plain(each): each for each in reversed(list(columns))}
    return next((by_name[name] for name in usual if name in by_name), None)


def chosen_columns(mapping: Mapping[str, str], columns: Iterable[str]) -> dict[str, str]:
    """The user's mapping, with each column as the file spells it."""
    columns = list(columns)
    chosen = {}
    for part, name in mapping.items():
        if (found := name if name in columns else first_of([plain(name)], columns)) is None:
            raise BadInput(f"it has no column {name[:60]!r} to read as {part[:60]}. {listing(columns)}")
        chosen[part] = found
    return chosen


def listing(columns: Iterable[str]) -> str:
    return f"Its columns are: {', '.join(repr(each[:60]) for each in list(columns)[:_NAMES_SHOWN])}."
