"""One side of grpo_step.py, in a process of its own so that its peak memory is its own."""

import logging
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

from grpo_shapes import BETA, LEARNING_RATE, LORA_ALPHA, LORA_RANK, Shape, prompts_in_order, reward

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.home import Home
from rollboard.backend.envs.tasks.bank.task import BANK
from rollboard.backend.rollouts.runner import bundled_runner
from rollboard.backend.schemas import events
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.process import prepare_process

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.planted import PlantedRun


@dataclass(frozen=True)
class Trial:
    model: str
    shape: Shape
    steps: int
    in_bf16: bool = False  # On a CPU. A GPU always is.


def save_random_model(like: str, family: str, folder: str) -> str:
    """Save a model of another family, with the sizes and the tokenizer of `like`. Returns its folder."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    names = (
        "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    )
    known = AutoConfig.from_pretrained(like).to_dict()
    sizes = {name: known[name] for name in [*names.split(), "bos_token_id", "eos_token_id", "pad_token_id"]}
    if family == "lfm2":  # Left alone, it would have no convolutions, and would resize its MLP.
        sizes |= {"full_attn_idxs": list(range(2, sizes["num_hidden_layers"], 3))}
        sizes |= {"block_auto_adjust_ff_dim": False}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(like).save_pretrained(folder)
    return folder


def _peak_gb() -> float:
    """Of the GPU if one was used."""
    import torch

    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def _median_gap(step_ends: Sequence[float]) -> float:
    return median(later - earlier for earlier, later in pairwise(step_ends))


def stock_trl(trial: Trial, micro_batch: int) -> dict[str, float]:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoTokenizer, PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    shape, on_gpu, step_ends, lengths = trial.shape, torch.cuda.is_available(), [], []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            step_ends.append(time.perf_counter())

        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "reward" in logs:
                step_ends.append(time.perf_counter())
                lengths.append(logs["completions/mean_length"])

    def by_place(completions: list[Any], **_: Any) -> list[float]:
        return [reward(place, shape) for place in range(len(completions))]

    prompts = prompts_in_order(shape, AutoTokenizer.from_pretrained(trial.model), trial.steps)
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=trial.steps,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=shape.rows // micro_batch,
            num_generations=shape.group,
            max_completion_length=shape.reply_tokens,
            generation_kwargs={"min_new_tokens": shape.reply_tokens} if shape.has_fixed_replies else None,
            beta=BETA,
            learning_rate=LEARNING_RATE,
            activation_checkpointing=False,
            use_cpu=not on_gpu,
            bf16=on_gpu or trial.in_bf16,
            model_init_kwargs={"dtype": torch.bfloat16 if on_gpu or trial.in_bf16 else torch.float32},
            shuffle_dataset=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            trial.model,
            by_place,
            config,
            Dataset.from_dict({"prompt": prompts}),
            peft_config=LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear"),
            callbacks=[Clock()],
        )
        trainer.remove_callback(PrinterCallback)
        # The first pass pages the weights in.
        warm_up = torch.arange(128, device=trainer.model.device).view(2, -1)
        trainer.model(input_ids=warm_up).logits.sum().backward()
        trainer.model.zero_grad()
        trainer.train()
    return {"seconds": _median_gap(step_ends), "peak_gb": _peak_gb(), "reply_tokens": fmean(lengths)}


def rollboard(trial: Trial) -> dict[str, float]:
    """A job's own GRPO phase: episodes are played over sockets, and everything is recorded."""
    prepare_process()
    logging.getLogger("rollboard").setLevel(logging.WARNING)
    from grpo_work import step_flops

    from rollboard.backend.training.jobs.grpo import run_grpo
    from rollboard.backend.training.jobs.models import open_model
    from rollboard.backend.training.models.adapters import prepare_to_train

    shape, spec = trial.shape, _spec(trial)

    def by_place(episodes: Sequence[Episode], _step: int) -> None:
        for place, episode in enumerate(episodes):
            episode.rewards = {"place": reward(place, shape)}

    prompts = {}
    task = replace(BANK, prompt=lambda each: prompts[each.scenario.key], rewards={}, grade_batch=by_place)
    if shape.has_fixed_replies:
        task = replace(task, is_complete=lambda _: False)
    with tempfile.TemporaryDirectory() as folder, bundled_runner(task) as rollout_runner:
        home = Home(Path(folder))
        run = PlantedRun(home)
        written = _time_events(run)
        cases = BANK.train[: shape.prompts * trial.steps]
        job = Job(
            spec, {spec.model: spec.model}, home.run_folder(run.id), rollout_runner, run.reporter, home, cases
        )
        model = open_model(job, spec.model, lambda *_: None)
        if model.device == "cpu" and model.multiplies_in_bf16 != trial.in_bf16:
            raise RuntimeError("Rollboard does not multiply in bf16 with this processor and model.")
        in_order = prompts_in_order(shape, model.tokenizer, trial.steps)
        prompts.update(zip((each.key for each in cases), in_order, strict=True))
        if shape.has_fixed_replies:
            model.end_token_ids = frozenset()
        prepare_to_train(model, spec)
        run_grpo(job, model)
        started = time.perf_counter()
        run.store()
        storing = time.perf_counter() - started
    # Progress is reported as training begins, and after each step.
    step_ends = [at for event, at, _ in written if isinstance(event, events.ProgressEvent)]
    steps = [
        [each.episode.turns[0].reply for each in event.episodes]
        for event, *_ in written
        if isinstance(event, events.EpisodesEvent)
    ]
    return {
        "seconds": _median_gap(step_ends),
        "peak_gb": _peak_gb(),
        "reply_tokens": fmean(len(reply.token_ids) for step in steps for reply in step),
        "prompt_tokens": fmean(len(reply.prompt_ids) for step in steps for reply in step),
        "recording_seconds": (sum(seconds for *_, seconds in written) + storing) / trial.steps,
        "flops": median(step_flops(model.network.config, step) for step in steps),
    }


def _spec(trial: Trial) -> RunSpec:
    import torch

    from rollboard.backend.envs.presets import GPU_PRESET

    shape, on_cpu = trial.shape, {} if trial.in_bf16 else {"dtype": "float32"}
    return RunSpec(
        task="bank",
        model=trial.model,
        steps=trial.steps,
        lora={"rank": LORA_RANK, "alpha": LORA_ALPHA},
        grpo={
            "prompts_per_step": shape.prompts,
            "group_size": shape.group,
            "beta": BETA,
            "learning_rate": LEARNING_RATE,
        },
        sampling={"max_reply_tokens": shape.reply_tokens},
        evaluation={"validate_every": 0},
        compute=GPU_PRESET["compute"] if torch.cuda.is_available() else on_cpu,
        trl={"shuffle_dataset": False},
    )


def _time_events(run: PlantedRun) -> list[tuple[events.Event, float, float]]:
    """Each event from now on, with when it was written and how long that took."""
    written, write = [], run.reporter.write

    def timed(event: events.Event) -> None:
        started = time.perf_counter()
        write(event)
        written.append((event, started, time.perf_counter() - started))

    run.reporter.write = timed
    return written
