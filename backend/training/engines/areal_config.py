"""A run's settings as AReaL's configuration."""

import math
import shlex
import sys
from pathlib import Path
from typing import Any

from rollboard.backend.training.engines import areal_worker
from rollboard.backend.training.engines.job_client import Plan

_STALE_STEPS = 1  # How far sampling may run ahead of training.
_MAX_RATIO = 5.0  # A token whose probability has grown more since it was sampled is left out.


def areal_settings(plan: Plan, folder: Path) -> dict[str, Any]:
    """Return the values of AReaL's `GRPOConfig`, with all of its files under `folder`."""
    spec = plan["spec"]
    grpo, compute, model = spec["grpo"], spec["compute"], plan["model"]
    batch, learners = grpo["prompts_per_step"], compute["processes"] // 2
    names = {"experiment_name": "rollboard", "trial_name": "run"}
    files = {**names, "fileroot": str(folder)}
    workers = [{"gpu": 1, "cmd": shlex.join([sys.executable, "-m", areal_worker.MODULE])}]
    return {
        **names,
        "seed": spec["seed"] % 2**31,
        "tokenizer_path": model,
        "total_train_steps": plan["steps"],
        "total_train_epochs": math.ceil(plan["steps"] / (len(plan["prompts"]) // batch)),
        "scheduler": {"type": "local"},
        "cluster": {
            "n_nodes": 1,
            "n_gpus_per_node": compute["processes"],
            "fileroot": str(folder),
            "name_resolve": {"type": "nfs", "nfs_record_root": str(folder / "names")},
        },
        "train_dataset": {"path": "plan", "type": "rl", "batch_size": batch, "num_workers": 0},
        "gconfig": {"n_samples": 1},  # The workflow plays a whole group.
        "rollout": {
            **files,
            "backend": f"sglang:d{compute['processes'] - learners}",
            "tokenizer_path": model,
            "consumer_batch_size": batch,
            "max_concurrent_rollouts": batch * (1 + _STALE_STEPS),
            "max_head_offpolicyness": _STALE_STEPS,
            "setup_timeout": 1800.0,  # SGLang compiles kernels on its first start.
            "scheduling_spec": workers,
        },
        "sglang": {
            "model_path": model,
            "random_seed": spec["seed"] % 2**31,
            "skip_tokenizer_init": True,
            "context_length": plan["context"],
            "mem_fraction_static": 0.8,
            "attention_backend": None,  # AReaL's choice does not run on every GPU.
            "enable_metrics": False,
        },
        "actor": {
            **names,
            "backend": f"fsdp:d{learners}",
            "path": model,
            "disable_dropout": True,
            "gradient_checkpointing": compute["activation_checkpointing"],
            "mb_spec": {"max_tokens_per_mb": max(compute["batch_tokens"], plan["context"])},
            "optimizer": _optimizer(grpo),
            "temperature": spec["sampling"]["temperature"],
            "max_new_tokens": spec["sampling"]["max_reply_tokens"],
            "ppo_n_minibatches": 1,
            "kl_ctl": 0.0,
            # Rewards arrive as advantages.
            "reward_norm": None,
            "adv_norm": None,
            "reward_clip": 1e9,
            "recompute_logprob": True,
            "use_decoupled_loss": True,
            "rejection_sampling": {"metric": "ratio", "upper": _MAX_RATIO},
            "scheduling_spec": workers,
        },
        "saver": files,  # With no frequency: the job says when to save.
        "evaluator": files,
        "recover": {**files, "mode": "disabled"},
        "stats_logger": {**files, **{name: {"mode": "disabled"} for name in ("wandb", "swanlab", "trackio")}},
    }


def _optimizer(grpo: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "adam",
        "lr": grpo["learning_rate"],
        "weight_decay": grpo["weight_decay"],
        "beta1": grpo["adam_beta1"],
        "beta2": grpo["adam_beta2"],
        "eps": 1e-8,
        "lr_scheduler_type": grpo["schedule"],
        "warmup_steps_proportion": grpo["warmup_fraction"],
        "gradient_clipping": grpo["max_grad_norm"],
    }
