"""A run's spec as TRL's configuration."""

from pathlib import Path
from typing import Any

from trl import GRPOConfig

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.trl_fields import check_trl_fields, corrects_for_vllm
from rollboard.backend.training.models.hardware import Hardware


def grpo_config(spec: RunSpec, hardware: Hardware, steps: int, folder: Path) -> GRPOConfig:
    """Translate the spec into TRL's settings. Fields that the user set under `trl` come last, and win."""
    grpo, sampling = spec.grpo, spec.sampling
    ours: dict[str, Any] = dict(  # noqa: C408 - reads like the call that it stands for.
        output_dir=str(folder),
        seed=spec.seed,
        max_steps=steps,
        # One TRL batch is one whole step; the learner splits it by tokens.
        per_device_train_batch_size=grpo.prompts_per_step * grpo.group_size,
        gradient_accumulation_steps=1,
        num_generations=grpo.group_size,
        learning_rate=grpo.learning_rate,
        lr_scheduler_type="constant_with_warmup" if grpo.schedule == "constant" else grpo.schedule,
        warmup_steps=grpo.warmup_fraction,
        weight_decay=grpo.weight_decay,
        adam_beta1=grpo.adam_beta1,
        adam_beta2=grpo.adam_beta2,
        max_grad_norm=grpo.max_grad_norm,
        beta=grpo.beta,
        loss_type=grpo.loss_type,
        scale_rewards=grpo.scale_rewards,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k,
        max_completion_length=sampling.max_reply_tokens,
        use_cpu=hardware.device == "cpu",
        bf16=hardware.precision == "bf16",
        fp16=hardware.precision == "fp16",
        activation_checkpointing=False,  # Set on the model itself, so that the warm start has it too.
        pad_to_multiple_of=None,
        logging_steps=1,
        save_steps=grpo.checkpoint_every,
        report_to="none",
        disable_tqdm=True,
    )
    if spec.compute.optimizer != "adamw":
        ours["optim"] = spec.compute.optimizer
    if spec.compute.vllm != "off":
        ours |= {
            "use_vllm": True,
            "vllm_mode": spec.compute.vllm,
            "vllm_server_base_url": spec.compute.vllm_url,
            "vllm_gpu_memory_utilization": spec.compute.vllm_memory_share,
            "vllm_importance_sampling_correction": corrects_for_vllm(spec),
        }
    # The runner prunes checkpoints, since it knows which ones other runs need.
    return GRPOConfig(**ours | check_trl_fields(spec) | {"save_total_limit": None})
