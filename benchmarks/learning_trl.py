"""Time stock TRL to 80% on bank-calls, to set beside the curves of learning.py.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/learning_trl.py MINUTES [--seed 1]

`GRPOTrainer` plays whole calls through its `rollout_func`, as its OpenEnv guide does: free replies, and each
call as one chat. The model, adapter, batch, environment and rewards are those of the CPU preset.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rollboard.backend.config.building import build_spec
from rollboard.backend.core.episodes import Episode, Reply
from rollboard.backend.core.policy import Request
from rollboard.backend.envs.tasks.bank_calls.task import BANK_CALLS
from rollboard.backend.rollouts.runner import RolloutRunner, bundled_runner

SPEC = build_spec({"task": BANK_CALLS.name}, BANK_CALLS.presets)
LEARNING_RATE, MICRO_BATCH, CHECK_EVERY, GOAL = 2e-4, 8, 5, 0.8


def chat_text(tokenizer: Any, messages: Any) -> str:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


@dataclass
class GeneratePolicy:
    trainer: GRPOTrainer
    is_sampled: bool
    gains_from_batches = True

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        tokenizer, model = self.trainer.processing_class, self.trainer.model
        texts = [chat_text(tokenizer, each.messages) for each in requests]
        inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        sampling = {"do_sample": True, "top_k": 0} if self.is_sampled else {"do_sample": False}
        rows = model.generate(**inputs, max_new_tokens=SPEC.sampling.max_reply_tokens, **sampling)
        replies, end = [], tokenizer.eos_token_id
        for ids in rows[:, inputs["input_ids"].shape[1] :].tolist():
            ids = ids[: ids.index(end) + 1] if end in ids else ids
            replies.append(Reply(text=tokenizer.decode(ids, skip_special_tokens=True), token_ids=ids))
        return replies


def as_one_chat(tokenizer: Any, episode: Episode) -> dict[str, Any]:
    """Join the replies with what the environment said between them, which carries no loss."""
    prompts = [chat_text(tokenizer, turn.prompt) for turn in episode.turns]
    ids, mask = [], []
    for turn, prompt, following in zip(episode.turns, prompts, [*prompts[1:], ""], strict=True):
        between = following[len(prompt + turn.reply.text) :]
        if turn.reply.token_ids[-1] == tokenizer.eos_token_id:
            between = between.removeprefix(tokenizer.eos_token)
        said = tokenizer.encode(between)
        ids += turn.reply.token_ids + said
        mask += [1] * len(turn.reply.token_ids) + [0] * len(said)
    return {"prompt_ids": tokenizer.encode(prompts[0]), "completion_ids": ids, "env_mask": mask}


def train(runner: RolloutRunner, minutes: float, seed: int, folder: str) -> None:
    tokenizer, started = AutoTokenizer.from_pretrained(SPEC.model), time.monotonic()

    def roll_out(prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        episodes = runner.play(GeneratePolicy(trainer, True), [BANK_CALLS.train[int(e)] for e in prompts])
        chats = [as_one_chat(tokenizer, each) for each in episodes]
        columns = {name: [each[name] for each in chats] for name in chats[0]}
        return {**columns, "logprobs": None, "earned": [each.reward for each in episodes]}

    def reward(earned: list[float | None], **_: Any) -> list[float | None]:
        return earned

    class Check(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            spent = (time.monotonic() - started) / 60
            if state.global_step % CHECK_EVERY == 0 or spent >= minutes:
                episodes = runner.play(GeneratePolicy(trainer, False), BANK_CALLS.validation)
                success, mean = fmean(bool(e.success) for e in episodes), fmean(e.reward for e in episodes)
                print(
                    f"step {state.global_step}, {spent:.1f} min: {success:.0%}, reward {mean:.2f}", flush=True
                )
                control.should_training_stop = spent >= minutes or success >= GOAL

    config = GRPOConfig(
        output_dir=folder,
        seed=seed,
        max_steps=100_000,
        per_device_train_batch_size=MICRO_BATCH,
        gradient_accumulation_steps=SPEC.grpo.prompts_per_step * SPEC.grpo.group_size // MICRO_BATCH,
        num_generations=SPEC.grpo.group_size,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        activation_checkpointing=False,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        SPEC.model,
        reward,
        config,
        Dataset.from_dict({"prompt": [str(index) for index in range(len(BANK_CALLS.train))]}),
        peft_config=LoraConfig(r=SPEC.lora.rank, lora_alpha=SPEC.lora.alpha, target_modules="all-linear"),
        rollout_func=roll_out,
        callbacks=[Check()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, bundled_runner(BANK_CALLS) as runner:
        train(runner, arguments.minutes, arguments.seed, folder)


if __name__ == "__main__":
    main()
