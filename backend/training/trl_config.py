"""A run's spec as TRL's configuration."""

from pathlib import Path
from typing import Any

from trl import GRPOConfig

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.trl_fields import check_trl_fields, corrects_for_sampler, trl_drives_vllm
from rollboard.backend.training.models.hardware import Hardware

_TOKEN_RATIOS = {"vllm_importance_sampling_clip_min": 0.5, "vllm_importance_sampling_clip_max": 5.0}


def vllm_context(spec: RunSpec, model_context: int) -> int:
    """Return the longest prompt and reply that the spec allows, which is all that vLLM need reserve."""
    sampling, longest = spec.sampling, spec.rollouts.max_trajectory_tokens
    if sampling.max_prompt_tokens is not None:
        longest = min(longest, sampling.max_prompt_tokens)
    given = spec.trl.get("vllm_max_model_length")
    return given if isinstance(given, int) else min(model_context, longest + sampling.max_reply_tokens)


def grpo_config(
    spec: RunSpec, hardware: Hardware, steps: int, folder: Path, context: int | None = None
) -> GRPOConfig:
    """Translate the spec into TRL's settings. Fields that the user set under `trl` come last, and win.

    `context` is the model's own limit on a prompt and its reply.
    """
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
    if trl_drives_vllm(spec):
        ours |= {
            "use_vllm": True,
            "vllm_mode": spec.compute.vllm,
            "vllm_server_base_url": spec.compute.vllm_url,
            "vllm_gpu_memory_utilization": spec.compute.vllm_memory_share,
            "vllm_importance_sampling_correction": corrects_for_sampler(spec),
            "trust_remote_code": spec.compute.trust_remote_code,
        }
    if spec.compute.vllm == "colocate" and context is not None:
        ours["vllm_max_model_length"] = vllm_context(spec, context)
    if corrects_for_sampler(spec) and "vllm_importance_sampling_mode" not in spec.trl:
        # TRL's default masks a whole reply, and so mostly the long ones.
        ours["vllm_importance_sampling_mode"] = "token_mask"
        if not spec.trl.keys() & _TOKEN_RATIOS.keys():
            ours |= _TOKEN_RATIOS
    # The runner prunes checkpoints, since it knows which ones other runs need.
    return GRPOConfig(**ours | check_trl_fields(spec) | {"save_total_limit": None})
