"""A CPU preset that turns the newer settings on, so that tests of presets outlast the bundled ones."""

from rollboard.backend.envs.presets import CPU_MODEL
from rollboard.backend.envs.registry import get_presets

NO_EXPERT = {
    "model": CPU_MODEL,
    "steps": 60,
    "rollouts": {
        "constrained": True,
        "prompt": "state",
        "credit": "state",
        "exploration": 0.4,
        "expert_joins": True,
    },
    "grpo": {"prompts_per_step": 4, "group_size": 16, "learning_rate": 5e-4, "beta": 0.0, "refills": 2},
    "sampling": {"max_reply_tokens": 24},
    "evaluation": {"patience": 3},
}


def use_no_expert_preset(monkeypatch, *tasks):
    """Replace these tasks' CPU presets, in this process."""
    for task in tasks:
        monkeypatch.setitem(get_presets(task), "cpu", NO_EXPERT)
