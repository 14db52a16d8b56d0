"""Settings that several tasks' presets share.

A preset is a partial run spec, named `cpu` or `gpu`, that the user's own settings override. Each task defines
its own in `Task.presets`, from these pieces.
"""

from typing import Any

CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A few supervised steps on random legal replies, which teach the format and not the answer.
FORMAT_WARM_START = {"source": "random", "steps": 8, "learning_rate": 3e-4}

GPU_PRESET: dict[str, Any] = {
    "model": "Qwen/Qwen2.5-0.5B-Instruct",
    "steps": 200,
    "grpo": {
        "learning_rate": 5e-6,
        "schedule": "cosine",
        "warmup_fraction": 0.1,
        "adam_beta2": 0.99,
        "weight_decay": 0.1,
    },
    "sampling": {"max_reply_tokens": 256},
    "warm_start": FORMAT_WARM_START,
    "evaluation": {"validate_every": 25},
    "compute": {"batch_tokens": 4096},
}

# The compute settings for QLoRA.
FOUR_BIT = {**GPU_PRESET["compute"], "quantization": "4bit", "activation_checkpointing": True}

# For the tasks that users declare in the tasks folder.
USER_PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "model": CPU_MODEL,
        "steps": 20,
        "grpo": {"prompts_per_step": 4, "group_size": 8, "learning_rate": 1e-4, "beta": 0.05},
        "sampling": {"max_reply_tokens": 48},
    },
    "gpu": {**GPU_PRESET, "warm_start": {"source": "none"}},
}
