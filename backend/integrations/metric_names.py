"""Map other tools' names for a metric to TRL's current one.

`attach` imports this module, so it may use only the standard library.
"""

import re
from functools import lru_cache

from rollboard.backend.core.text import valid_utf8

SUMMARY_METRICS = ("runtime", "samples_per_second", "steps_per_second", "tokens_per_second", "total_flos")
_ALIASES = {
    alias: name
    for name, aliases in {
        "reward": """rewards mean_reward reward_mean reward/mean avg_reward average_reward reward_avg
            total_reward episode_reward train_reward training_reward""",
        "reward_std": "std_reward reward/std",
        "kl": "kl_div kl_divergence mean_kl kl_mean avg_kl objective/kl",
        "loss": "train_loss training_loss",
        "eval_loss": "val_loss validation_loss",
        "eval_reward": "val_reward validation_reward",
        "learning_rate": "lr",
        "grad_norm": "gradient_norm",
        "success_rate": "",
        "frac_reward_zero_std": "",
        "entropy": "",
        "completions/mean_length": "completion_length mean_completion_length response_length",
        "completions/clipped_ratio": "",
    }.items()
    for alias in (name, *aliases.split())
}
_PREFIX = re.compile(r"^(train|training|metrics|logs)/(train_(?=runtime|\w+_per_second))?", re.IGNORECASE)


@lru_cache(maxsize=8192)
def normalize(column: str) -> str:
    """Return a column's name in snake case, without a tracker's prefix such as `train/`.

    What follows a lower-case `rewards/`, `columns/` or `held_out/` is the user's own name, and keeps its
    spelling.
    """
    name = valid_utf8(re.sub(r"^'(?=[=+@-])", "", column.strip()[:200]))
    name = _PREFIX.sub("", re.sub(r" ?/ ?", "/", " ".join(name.split())))
    name = re.sub(r"(?i)^eval/", "eval_", name)
    if re.match(r"(eval_)?(rewards|columns|held_out)/", name):
        return name
    name = re.sub(r"[ -]", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return name.removeprefix("train_") if name.removeprefix("train_") in SUMMARY_METRICS else name


def metric_name(column: str) -> str:
    """Return TRL's current name for a column's metric, or else the column's normalized name."""
    name = normalize(column)
    if name in _ALIASES:
        return _ALIASES[name]
    prefix, rest = ("eval_", name[5:]) if name.startswith("eval_") else ("", name)
    if re.fullmatch(r"rewards/[^/]+", rest):
        return f"{name}/mean"
    return prefix + _ALIASES.get(rest, rest)


def is_standard_metric(name: str) -> bool:
    """Return whether a result of `metric_name` is a known metric or a reward function's."""
    name = name.removeprefix("eval_")
    return name in _ALIASES.values() or name.startswith("rewards/")
