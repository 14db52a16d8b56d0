"""The column names that logs and evaluation tables commonly use, and finding a column by them."""

import re
from collections.abc import Iterable, Mapping

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.trainer_names import possible_metric
from rollboard.backend.integrations.metric_names import is_standard_metric, normalize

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
_NAMES_SHOWN, _CANDIDATES_SHOWN = 30, 8
_LIKE_REWARD = re.compile(r"reward|score|return|success|correct|(?<!token_)acc(?:urac|\b|_)|pass@?\d|^value$")
_UNLIKE_REWARD = re.compile(r"loss|norm|token|time|samples|batch|iterations|entropy|\b(?:lr|kl)\b")
_SPREAD = re.compile(r"[/_](?:std|min|max)\b")


def is_bookkeeping(column: str) -> bool:
    """Return whether a column holds no result, as with an index or a tracker's clock."""
    return _INDEX.fullmatch(normalize(column)) is not None


def is_known(column: str) -> bool:
    """Return whether a column's name is that of a step, a standard metric or a part of an episode."""
    name = normalize(column.rpartition(" - ")[2])
    parts = (*STEP_NAMES, "value", *(each for names in TABLE_NAMES.values() for each in names))
    return name in parts or is_standard_metric(possible_metric(name))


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


def no_reward_note(columns: Iterable[str]) -> str:
    """Say that a log has no reward, and offer the likeliest of its unrecognised `columns`."""
    columns = [each for each in columns if not _SPREAD.search(normalize(each))]
    likely = [each for each in columns if _LIKE_REWARD.search(normalize(each))]
    others = [each for each in columns if not _UNLIKE_REWARD.search(normalize(each))]
    if not (candidates := likely or others):
        return "No reward was found in it, as in supervised fine-tuning."
    listed = ", ".join(repr(each[:100]) for each in candidates[:_CANDIDATES_SHOWN])
    more = f" and {len(candidates) - _CANDIDATES_SHOWN} more" * (len(candidates) > _CANDIDATES_SHOWN)
    return (
        f"No reward was found in it. Candidates: {listed}{more}. If one is the reward, import the file again "
        "with --column reward=COLUMN, or choose it under Map the columns."
    )


def format_columns(columns: Iterable[str]) -> str:
    """Return a sentence that lists the columns, for an error message."""
    return f"Its columns are: {', '.join(repr(each[:60]) for each in list(columns)[:_NAMES_SHOWN])}."
