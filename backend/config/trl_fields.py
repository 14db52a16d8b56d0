"""Checking a spec's `trl` section, which passes fields on to TRL's GRPOConfig, without importing TRL.

`trl` passes other fields of TRL's `GRPOConfig` to GRPO, and not to the warm start. Each batch is trained on
once, so the policy ratio is 1, and fields that shape it, such as `epsilon`, change little or nothing.
`mask_truncated_completions` leaves out replies that hit their token limit, and keeps those that stopped at a
complete action. `save_total_limit` acts as `grpo.keep_checkpoints`, and with `save_only_model` a run cannot
be resumed.

Any other field is refused by name, with the reason, as is one that would have nothing to act on: a setting
owns it, it uploads or runs code, Rollboard samples and batches by itself, or it would be wrong when a step is
split into passes. None is silently ignored.
"""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput


def _by_field(groups: dict[str, str]) -> dict[str, str]:
    """Invert a table whose values are field names with spaces between them."""
    return {field: words for words, fields in groups.items() for field in fields.split()}


# For each TRL field, the setting to use instead. Fields that TRL has dropped are here too, since scripts
# still carry them.
REPLACED_BY = _by_field(
    {
        "name": "run_name",
        "seed": "seed data_seed",
        "steps": "max_steps",
        "epochs": "num_train_epochs",
        "grpo.prompts_per_step": "per_device_train_batch_size generation_batch_size",
        "grpo.group_size": "num_generations",
        "grpo.learning_rate": "learning_rate",
        "grpo.beta": "beta",
        "grpo.scale_rewards": "scale_rewards",
        "grpo.warmup_fraction": "warmup_steps warmup_ratio",
        "grpo.weight_decay": "weight_decay",
        "grpo.adam_beta1": "adam_beta1",
        "grpo.adam_beta2": "adam_beta2",
        "grpo.max_grad_norm": "max_grad_norm",
        "grpo.checkpoint_every": "save_steps save_strategy",
        "sampling.max_reply_tokens": "max_completion_length",
        "sampling.max_prompt_tokens": "max_prompt_length",
        "sampling.temperature": "temperature",
        "sampling.top_p": "top_p",
        "sampling.top_k": "top_k",
        "sampling.chat_template_kwargs": "chat_template_kwargs",
        "rollouts.max_turns": "max_tool_calling_iterations",
        "evaluation.validate_every": "eval_strategy evaluation_strategy eval_steps do_eval",
        "model": "resume_from_checkpoint",
        "compute.device": "use_cpu no_cuda",
        "compute.dtype": "bf16 fp16 bf16_full_eval fp16_full_eval",
        "compute.batch_tokens": "gradient_accumulation_steps auto_find_batch_size per_device_eval_batch_size",
        "compute.activation_checkpointing": """activation_checkpointing activation_checkpointing_kwargs
            gradient_checkpointing gradient_checkpointing_kwargs""",
        "compute.vllm": "use_vllm vllm_mode",
        "compute.vllm_url": "vllm_server_base_url vllm_server_host vllm_server_port",
        "compute.vllm_memory_share": "vllm_gpu_memory_utilization",
        "trl.vllm_importance_sampling_clip_max": "vllm_importance_sampling_cap",
    }
)

# Fields whose usual values belong to a setting, while `trl` takes the rest.
_SETTING_FOR_VALUE = {
    "loss_type": ("grpo.loss_type", ("dapo", "grpo", "dr_grpo")),
    "lr_scheduler_type": ("grpo.schedule", ("constant", "constant_with_warmup", "linear", "cosine")),
    "optim": ("compute.optimizer", ("adamw_torch_fused", "adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit")),
}

# For each TRL field, why it cannot be set.
REFUSED = _by_field(
    {
        "training uploads nothing; export the run when it has finished": """push_to_hub hub_token
            hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision
            log_completions_hub_repo""",
        "metrics go to Rollboard and nowhere else": """report_to project trackio_space_id trackio_bucket_id
            trackio_static_space_id""",
        "a run writes only to its own folder": "output_dir overwrite_output_dir",
        "Rollboard loads the model itself": """trust_remote_code
            model_init_kwargs""",
        "Rollboard records every step and every reply itself": """logging_strategy logging_steps
            logging_first_step logging_nan_inf_filter include_num_input_tokens_seen disable_tqdm debug
            skip_memory_metrics log_completions log_multimodal num_completions_to_print log_unique_prompts""",
        "Rollboard samples by itself, with the sampling settings alone": """generation_kwargs min_p
            repetition_penalty cache_implementation use_cache
            vllm_structured_outputs_regex use_transformers_continuous_batching use_transformers_paged
            transformers_continuous_batching_config""",
        "each step plays new episodes, and trains on them once": "num_iterations steps_per_generation",
        "an episode's reward is the plain sum of its task's rewards": """reward_weights
            multi_objective_aggregation""",
        "KL is always measured against the weights that GRPO starts from": """sync_ref_model
            ref_model_mixup_alpha ref_model_sync_steps""",
        "TRL would work it out for each part of a split step, and not for the whole": """top_entropy_quantile
            use_adaptive_entropy entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target
            router_aux_loss_coef""",
        "Rollboard runs the model's passes itself, and would leave it out": """torch_compile
            torch_compile_backend torch_compile_mode use_liger_kernel liger_kernel_config cast_lm_head_to_fp32
            torch_empty_cache_steps pad_to_multiple_of label_smoothing_factor label_names""",
        "it would reach GRPO only, and not the warm start or the evaluation": """full_determinism
            neftune_noise_alpha""",
        "most optimisers ignore it without a word": "optim_args optim_target_modules",
        "Rollboard evaluates by itself, as the evaluation settings say": """eval_delay eval_on_start
            eval_do_concat_batches eval_use_gather_object eval_accumulation_steps include_for_metrics
            batch_eval_metrics prediction_loss_only num_generations_eval load_best_model_at_end
            metric_for_best_model greater_is_better do_train do_predict""",
        "Rollboard builds each batch itself, from episodes": """dataloader_drop_last dataloader_num_workers
            dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor dataloader_in_order
            dataloader_multiprocessing_context remove_unused_columns train_sampling_strategy
            length_column_name""",
        "Rollboard saves and resumes a run by itself": """enable_jit_checkpoint
            ignore_data_skip restore_callback_states_from_checkpoint""",
        "compute.processes spreads a run over devices": """accelerator_config parallelism_config
            fsdp fsdp_config
            deepspeed ds3_gather_for_generation local_rank average_tokens_across_devices log_on_each_node
            log_level_replica save_on_each_node ddp_find_unused_parameters ddp_bucket_cap_mb
            ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout vllm_tensor_parallel_size""",
    }
)


_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1, le=10**9)]
_SAPO = ("sapo_temperature_neg", "sapo_temperature_pos")
_VESPO = ("vespo_k_pos", "vespo_lambda_pos", "vespo_k_neg", "vespo_lambda_neg")
_CORRECTION = tuple(f"vllm_importance_sampling_{each}" for each in ("mode", "clip_min", "clip_max"))

# For each TRL field that is passed on, the type that its value must have.
ACCEPTED: dict[str, Any] = {
    "loss_type": Literal["bnpo", "cispo", "sapo", "luspo", "vespo"],
    "epsilon": Annotated[float, Field(gt=0, lt=1)],
    "epsilon_high": _Positive,
    "delta": Annotated[float, Field(gt=1, allow_inf_nan=False)],
    "importance_sampling_level": Literal["token", "sequence"],
    **dict.fromkeys(_SAPO + _VESPO, _Positive),
    "mask_truncated_completions": bool,
    "entropy_coef": Annotated[float, Field(ge=0, allow_inf_nan=False)],
    "use_bias_correction_kl": bool,
    "disable_dropout": bool,
    "shuffle_dataset": bool,
    "lr_scheduler_type": Literal[
        "cosine_with_restarts",
        "cosine_with_min_lr",
        "cosine_warmup_with_min_lr",
        "polynomial",
        "inverse_sqrt",
        "warmup_stable_decay",
    ],
    "lr_scheduler_kwargs": dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)] | str],
    "optim": Literal[
        "adamw_torch",
        "adafactor",
        "adagrad",
        "rmsprop",
        "sgd",
        "lion_8bit",
        "lion_32bit",
        "paged_adamw_32bit",
        "paged_lion_8bit",
        "paged_lion_32bit",
    ],
    "adam_epsilon": _Positive,
    "tf32": bool,
    "save_total_limit": _Count,
    "save_only_model": bool,
    "log_level": Literal["debug", "info", "warning", "error", "critical", "passive"],
    "vllm_model_impl": Literal["auto", "vllm", "transformers"],
    "vllm_enable_sleep_mode": bool,
    "vllm_max_model_length": _Count,
    "vllm_server_timeout": _Positive,
    "vllm_group_port": Annotated[int, Field(ge=1, le=65535)],
    "vllm_importance_sampling_correction": bool,
    "vllm_importance_sampling_mode": Literal[
        "token_truncate", "token_mask", "sequence_truncate", "sequence_mask"
    ],
    "vllm_importance_sampling_clip_min": _Positive,
    "vllm_importance_sampling_clip_max": _Positive,
    "off_policy_mask_threshold": _Positive,
}
# These act on the importance ratio, which is 1 here, as it is in TRL with num_iterations=1.
CLIPPING_FIELDS = {"epsilon", "epsilon_high", "delta", "importance_sampling_level", *_SAPO, *_VESPO}
_NULLABLE = {"epsilon_high", "delta", "save_total_limit", "off_policy_mask_threshold", *_CORRECTION[1:]}
_SECRET = re.compile(r"(.*_)?(token|secret|password|key)|model_init_kwargs|vllm_server_base_url", re.I)


def check_no_secrets(spec: RunSpec) -> None:
    """Raise BadInput for a `trl` field that may hold a secret. Evaluations' specs are stored too."""
    for name in filter(_SECRET.fullmatch, spec.trl):
        setting = REPLACED_BY.get(name)
        fix = f"Set {setting} instead." if setting else "Remove it. The Hub's token goes in HF_TOKEN."
        raise BadInput(f"trl.{name[:80]}: it can hold a secret, and specs are stored. {fix}")


def check_trl_fields(spec: RunSpec) -> dict[str, Any]:
    """Return `spec.trl`, or raise BadInput naming each field that is invalid or would have no effect.

    Errors never repeat a value: it may be a secret.
    """
    check_no_secrets(spec)
    problems = {key: _field_error(key, value) or _unmet_need(key, spec) for key, value in spec.trl.items()}
    if lines := [f"trl.{name[:80]}: {problem}" for name, problem in problems.items() if problem]:
        raise BadInput("\n".join(lines))
    return dict(spec.trl)


def trl_drives_vllm(spec: RunSpec) -> bool:
    """Return whether the trainer samples with vLLM. Samplers that run ahead call its server themselves."""
    return spec.compute.vllm != "off" and not spec.rollouts.ahead


def corrects_for_sampler(spec: RunSpec) -> bool:
    """Return whether the loss corrects for replies that came from vLLM, or from older weights."""
    wanted = spec.trl.get("vllm_importance_sampling_correction") is not False
    return _samples_elsewhere(spec) and wanted and _samples_full_vocab(spec)


def _samples_elsewhere(spec: RunSpec) -> bool:
    return spec.compute.vllm != "off" or spec.rollouts.ahead > 0


def _samples_full_vocab(spec: RunSpec) -> bool:
    """Return whether top-p and top-k are off.

    Otherwise vLLM's probabilities are over fewer tokens than the trainer's, and their ratio is biased.
    """
    return spec.sampling.top_p == 1 and spec.sampling.top_k == 0


def _field_error(name: str, value: object) -> str | None:
    if name in REPLACED_BY:
        return f"set {REPLACED_BY[name]} instead."
    if name in REFUSED:
        return f"{REFUSED[name]}. Remove it."
    if name not in ACCEPTED:
        close = get_close_matches(name.lower(), [*ACCEPTED, *REPLACED_BY, *REFUSED], n=1)
        hint = f"Did you mean {REPLACED_BY.get(close[0], f'trl.{close[0]}')}?" if close else "Remove it."
        return f"GRPOConfig has no such field. {hint}"
    if name in _SETTING_FOR_VALUE and value in _SETTING_FOR_VALUE[name][1]:
        return f"for this value, set {_SETTING_FOR_VALUE[name][0]} instead."
    try:
        if value is not None or name not in _NULLABLE:
            TypeAdapter(ACCEPTED[name]).validate_python(value, strict=True)
    except ValidationError as error:
        return f"{error.errors()[0]['msg'].replace('Input should', 'must')}."
    return None


def _unmet_need(name: str, spec: RunSpec) -> str | None:
    """Say what else must be set for a field to act. TRL would accept it regardless, and ignore it."""
    loss, vllm = spec.trl.get("loss_type", spec.grpo.loss_type), spec.compute.vllm
    clips = loss not in ("cispo", "sapo", "vespo")
    unfiltered = "sampling.top_p 1 and sampling.top_k 0"
    needs: list[tuple[tuple[str, ...], bool, str]] = [
        (("epsilon", "delta"), clips, "a loss that clips both ways, such as dapo"),
        (("epsilon_high",), clips or loss == "cispo", "a loss that clips, such as dapo"),
        (_SAPO, loss == "sapo", "trl.loss_type sapo"),
        (_VESPO, loss == "vespo", "trl.loss_type vespo"),
        (("use_bias_correction_kl",), spec.grpo.beta > 0, "grpo.beta above 0"),
        (("lr_scheduler_kwargs",), "lr_scheduler_type" in spec.trl, "trl.lr_scheduler_type"),
        (("optim",), spec.compute.optimizer == "adamw", "compute.optimizer left at adamw"),
        (("adam_epsilon",), "adamw" in str(spec.trl.get("optim", "adamw")), "an AdamW optimiser"),
        (
            ("vllm_model_impl", "vllm_enable_sleep_mode", "vllm_max_model_length"),
            vllm == "colocate",
            "compute.vllm colocate",
        ),
        (
            ("vllm_server_timeout", "vllm_group_port"),
            vllm == "server" and trl_drives_vllm(spec),
            "compute.vllm server, without rollouts.ahead",
        ),
        (
            ("vllm_importance_sampling_correction", "off_policy_mask_threshold"),
            _samples_elsewhere(spec),
            "compute.vllm or rollouts.ahead",
        ),
        (("off_policy_mask_threshold",), _samples_full_vocab(spec), unfiltered),
        (
            ("vllm_importance_sampling_correction",),
            _samples_full_vocab(spec) or spec.trl[name] is False,
            unfiltered,
        ),
        (_CORRECTION, corrects_for_sampler(spec), f"compute.vllm with its correction on, {unfiltered}"),
        (
            ("loss_type",),
            loss != "vespo"
            or not corrects_for_sampler(spec)
            or str(spec.trl.get("vllm_importance_sampling_mode", "token_mask")).startswith("token"),
            "trl.vllm_importance_sampling_mode token_truncate or token_mask under vLLM",
        ),
    ]
    return next((f"it needs {need}." for names, is_met, need in needs if name in names and not is_met), None)
