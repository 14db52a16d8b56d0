"""Starting values that tasks share."""

from typing import Any

CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMAT_WARM_START = {"source": "random", "steps": 8, "learning_rate": 3e-4}

PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]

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

FOUR_BIT = {**GPU_PRESET["compute"], "quantization": "4bit", "activation_checkpointing": True}
BANK_GPU_PRESET: dict[str, Any] = {
    **GPU_PRESET,
    "lora": {"target_modules": PROJECTIONS},
    "compute": {**FOUR_BIT, "optimizer": "paged_adamw_8bit", "vllm": "colocate"},
}

URL_PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "model": CPU_MODEL,
        "steps": 20,
        "grpo": {"prompts_per_step": 2, "group_size": 8, "learning_rate": 1e-4, "beta": 0.05},
        "sampling": {"max_reply_tokens": 48},
        "warm_start": FORMAT_WARM_START,
    },
    "gpu": GPU_PRESET,
}

USER_PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "model": CPU_MODEL,
        "steps": 20,
        "grpo": {"prompts_per_step": 4, "group_size": 8, "learning_rate": 1e-4, "beta": 0.05},
        "sampling": {"max_reply_tokens": 48},
    },
    "gpu": {**GPU_PRESET, "warm_start": {"source": "none"}},
}
