"""Other trainers' names for the standard metrics.

Unlike the plain synonyms in `metric_names`, a trainer often logs several of these side by side, such as a
reward before and after its KL penalty. So they are ranked, and only the best one in a log is renamed.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from rollboard.backend.integrations.metric_names import is_standard_metric, metric_name, normalize

AREAL_ACTOR = r"(?:(?:ppo_|grpo_)?actor)"
_MEAN = r"(?:(?:avg|mean|average)_)?(?:{})(?:[_/](?:avg|mean))?".format
# Patterns for normalized names, the best first. `actor/ppo_kl`, `ppo_kl` and `approx_kl` are left out on
# purpose: they measure one update, and not the distance from the reference.
_RANKED = {
    "reward": (
        *("critic/score/mean", "critic/rewards/mean"),  # verl, before and after the KL penalty.
        *("objective/scores", "objective/rlhf_reward"),  # The same in TRL's PPO, RLOO and online DPO.
        *("env/reward_mean", "ppo/mean_scores"),  # TRL's first PPO trainer.
        f"{AREAL_ACTOR}/task_reward(?:/avg)?",
        "rollout/reward(?:_mean)?",  # AReaL and OpenRLHF.
        _MEAN("rewards?"),
    ),
    "eval_reward": (
        *(r"val_core/.+/reward/mean@\d+", r"val_core/.+/acc/mean@\d+", "val/test_score/.+"),  # verl.
        "eval_rollout/reward",  # AReaL.
        "eval_.+_pass1",  # OpenRLHF's mean reward on a dataset.
    ),
    "reward_std": ("group_reward_std", "rollout/reward_std"),
    "kl": ("actor/kl_loss", "actor/reward_kl_penalty", "critic/kl", _MEAN("kl"), _MEAN("kl_loss")),
    "entropy": (
        *("actor/entropy", "actor/entropy_loss", f"{AREAL_ACTOR}(?:/update)?/entropy(?:/avg)?"),
        *("policy/entropy_avg", "ppo/policy/entropy", "objective/entropy", _MEAN("entropy"), "entropy_loss"),
    ),
    "completions/mean_length": (
        *("response_length/mean", "rollout/response_length_mean", "tokens/responses_len_mean"),
        _MEAN("(?:response|completion|reply|gen)_len(?:gth)?"),
    ),
    "completions/clipped_ratio": (
        "response_length/clip_ratio",
        "response_clip_ratio",
        "rollout/truncated_rate",
    ),
    "loss": (
        *("actor/pg_loss", f"{AREAL_ACTOR}(?:/update)?/actor_loss(?:/avg)?", "sft/loss/avg"),
        *("loss/policy_avg", "ppo/loss/policy", "policy_loss", "lm_loss", "gpt_loss"),
    ),
    "eval_loss": ("val/loss", "eval_lm_loss", "(?:lm_)?loss_validation", "sft_eval/loss/avg"),
    "grad_norm": (f"{AREAL_ACTOR}(?:/update)?/grad_norm", "actor_grad_norm"),
    "learning_rate": (f"{AREAL_ACTOR}(?:/update)?/lr", "actor_lr"),
    "step_time": ("timing_s/step", "timing/step_total", "perf/step_s", "elapsed_time_per_iteration"),
    "memory_gib": (r"memory\(gi_b\)",),
}
_PATTERNS = [(name, re.compile(pattern)) for name, patterns in _RANKED.items() for pattern in patterns]


@lru_cache(maxsize=8192)
def _match(column: str) -> tuple[str, int]:
    """Return the metric that a column could stand for, and its rank. A synonym ranks first, at -1."""
    if not is_standard_metric(name := metric_name(column)):
        for rank, (standard, pattern) in enumerate(_PATTERNS):
            if pattern.fullmatch(normalize(column)):
                return standard, rank
    return name, -1


def possible_metric(column: str) -> str:
    """Return the name that a column would get if it were alone in its log."""
    return _match(column)[0]


def name_columns(columns: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Return a metric's name for each of a log's columns.

    A trainer's own name stays if its metric is `taken`, or if another column ranks as high, as with
    validation on two datasets.
    """
    matches, taken = {column: _match(column) for column in columns}, set(taken)
    ranks: dict[str, list[int]] = {}
    for name, rank in matches.values():
        ranks.setdefault(name, []).append(rank)
    return {
        column: name
        if name not in taken and sum(each <= rank for each in ranks[name]) == 1
        else metric_name(column)
        for column, (name, rank) in matches.items()
    }
