"""Train a run's adapter with Unsloth and its TRL. This runs in Unsloth's interpreter."""

import math
import os
import re
from pathlib import Path
from typing import Any

from rollboard.backend.training.engines.job_client import JobClient, Plan, run_plan

# TRL's own reward curves would be of advantages. The job draws the real ones.
_METRICS = ("loss", "kl", "entropy", "grad_norm", "learning_rate", "clip_ratio/region_mean")
_OPTIMIZERS = {"adamw": "adamw_torch", "adamw_8bit": "adamw_8bit", "paged_adamw_8bit": "paged_adamw_8bit"}


def train(plan: Plan, job: JobClient) -> None:
    # Unsloth patches transformers, PEFT and TRL as it is imported, so it must come before them.
    model, tokenizer = load_with_unsloth(plan)
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import GRPOTrainer

    load_adapter_weights(model, Path(plan["adapter"]))
    tokenizer.chat_template = plan["chat_template"]
    size = plan["spec"]["grpo"]["group_size"]

    def advantage(completion_ids: list[list[int]], case: list[int], **_: object) -> list[float]:
        groups = [
            {
                "case": case[start],
                "rollouts": [
                    {"replies": [{"token_ids": ids}]} for ids in completion_ids[start : start + size]
                ],
            }
            for start in range(0, len(case), size)
        ]
        # Each group's advantages sum to 0, so TRL leaves them as they are, and an unscored reply gets none.
        return [each or 0.0 for group in job.score(groups) for each in group]

    rows = [{"prompt": prompt, "case": index} for index, prompt in enumerate(plan["prompts"])]
    trainer = GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        reward_funcs=[advantage],
        args=grpo_config(plan),
        train_dataset=Dataset.from_list(rows),
        callbacks=[_make_callback(job)],
    )
    trainer.remove_callback(PrinterCallback)  # It would print advantages as rewards.
    if plan["resume"]:  # Where TRL has saved a copy for KL beside the adapter, transformers loads only that.
        load_adapter_weights(model, Path(plan["resume"]))
    trainer.train(resume_from_checkpoint=plan["resume"])


def load_with_unsloth(plan: Plan) -> tuple[Any, Any]:
    """Return the model, with a new adapter of the same shape as the plan's, and its tokenizer."""
    if plan["device"] == "cuda":  # With a torch that does not suit the driver, it would use the CPU.
        os.environ["UNSLOTH_DISABLE_CPU_FALLBACK"] = "1"
    os.environ["UNSLOTH_CPU_LOAD_IN_4BIT"] = "1"  # Or on a CPU it trains on other weights than are evaluated.
    from unsloth import FastLanguageModel  # isort: skip
    import torch
    from peft import LoraConfig
    from safetensors import safe_open

    spec, compute = plan["spec"], plan["spec"]["compute"]
    checkpointing = "unsloth" if compute["activation_checkpointing"] else False
    model, tokenizer = FastLanguageModel.from_pretrained(
        model_name=plan["model"],
        max_seq_length=plan["context"],
        dtype={"bf16": torch.bfloat16, "fp16": torch.float16, "float32": torch.float32}.get(compute["dtype"]),
        load_in_4bit=compute["quantization"] == "4bit",
        use_exact_model_name=True,
        trust_remote_code=compute["trust_remote_code"],
        use_gradient_checkpointing=checkpointing,
    )
    lora = LoraConfig.from_pretrained(plan["adapter"])
    with safe_open(Path(plan["adapter"], "adapter_model.safetensors"), "pt") as weights:
        layers = set(re.findall(r"(\w+)\.lora_A\.", " ".join(weights.keys())))
    model = FastLanguageModel.get_peft_model(
        model,
        r=lora.r,
        lora_alpha=lora.lora_alpha,
        lora_dropout=lora.lora_dropout,
        use_rslora=lora.use_rslora,
        target_modules=sorted(layers),
        use_gradient_checkpointing=checkpointing,
        random_state=spec["seed"],
    )
    return model, tokenizer


def load_adapter_weights(model: Any, folder: Path) -> None:
    """Load the adapter that the job made. PEFT would pass over a weight that has no place."""
    from peft import get_peft_model_state_dict, set_peft_model_state_dict
    from safetensors.torch import load_file

    weights = load_file(folder / "adapter_model.safetensors")
    if unmatched := weights.keys() ^ get_peft_model_state_dict(model, save_embedding_layers=False).keys():
        raise ValueError(
            f"Unsloth's adapter for this model differs from the run's in {len(unmatched)} weights, "
            f"such as {min(unmatched)}. Use the engine trl."
        )
    set_peft_model_state_dict(model, weights)


def grpo_config(plan: Plan) -> Any:
    from trl import GRPOConfig

    spec = plan["spec"]
    grpo, sampling = spec["grpo"], spec["sampling"]
    return GRPOConfig(
        output_dir="trainer",
        seed=spec["seed"],
        max_steps=plan["steps"],
        # A step's groups are sampled together, and pass through the model one by one.
        per_device_train_batch_size=grpo["group_size"],
        gradient_accumulation_steps=grpo["prompts_per_step"],
        num_generations=grpo["group_size"],
        learning_rate=grpo["learning_rate"],
        lr_scheduler_type="constant_with_warmup" if grpo["schedule"] == "constant" else grpo["schedule"],
        warmup_steps=math.ceil(grpo["warmup_fraction"] * plan["steps"]),
        optim=_OPTIMIZERS[spec["compute"]["optimizer"]],
        weight_decay=grpo["weight_decay"],
        adam_beta1=grpo["adam_beta1"],
        adam_beta2=grpo["adam_beta2"],
        max_grad_norm=grpo["max_grad_norm"],
        beta=grpo["beta"],
        loss_type=grpo["loss_type"],
        scale_rewards="none",  # The job has scaled them.
        mask_truncated_completions=False,  # Left open, Unsloth turns it on for dapo.
        temperature=sampling["temperature"],
        top_p=sampling["top_p"],
        top_k=sampling["top_k"],
        max_completion_length=sampling["max_reply_tokens"],
        gradient_checkpointing=spec["compute"]["activation_checkpointing"],
        use_cpu=plan["device"] == "cpu",
        bf16=plan["precision"] == "bf16",
        fp16=plan["precision"] == "fp16",
        logging_steps=1,
        save_strategy="no",  # The job says when.
        report_to="none",
        disable_tqdm=True,
    )


def _make_callback(job: JobClient) -> Any:
    from transformers import TrainerCallback

    class Callback(TrainerCallback):  # type: ignore[misc]
        def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
            if logs and "loss" in logs:  # The closing summary has none.
                metrics = {name: float(logs[name]) for name in _METRICS if logs.get(name) is not None}
                control.should_save, control.should_training_stop = job.end_step(state.global_step, metrics)

        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            job.hand_over(state.global_step, Path(args.output_dir, f"checkpoint-{state.global_step}"))

    return Callback()


if __name__ == "__main__":
    run_plan(train)
