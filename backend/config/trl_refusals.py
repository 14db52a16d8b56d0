"""The fields of TRL's GRPOConfig that `trl` may not set, and why. A test holds the lists to TRL's own."""


def _by_field(groups: dict[str, str]) -> dict[str, str]:
    return {field: words for words, fields in groups.items() for field in fields.split()}


# The setting to use instead. Names that TRL has dropped are here too, since scripts still carry them.
OWNED = _by_field(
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
OWNED_VALUES = {
    "loss_type": ("grpo.loss_type", ("dapo", "grpo", "dr_grpo")),
    "lr_scheduler_type": ("grpo.schedule", ("constant", "constant_with_warmup", "linear", "cosine")),
    "optim": ("compute.optimizer", ("adamw_torch_fused", "adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit")),
}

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
            repetition_penalty cache_implementation use_cache chat_template_kwargs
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
