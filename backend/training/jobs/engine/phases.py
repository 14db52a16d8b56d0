"""The phases of a run that an engine trains: prepare the weights, run the script, then evaluate."""

import gc
import logging
import random
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from safetensors.torch import load_file

from rollboard.backend.core import checkpoints, files
from rollboard.backend.core.episodes import JsonObject, Message, Reply
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.tasks.math.agents import CHECK_PROMPT
from rollboard.backend.training.jobs.engine.interpreter import Interpreter
from rollboard.backend.training.jobs.engine.scoring import Case, collect_cases
from rollboard.backend.training.jobs.engine.session import EngineSession
from rollboard.backend.training.jobs.evaluate import HeldOutEvaluation, planned_policies
from rollboard.backend.training.jobs.job import CasesChanged, Job
from rollboard.backend.training.jobs.models import greedy_policy, model_facts, open_model
from rollboard.backend.training.jobs.provenance import scenarios_hash
from rollboard.backend.training.jobs.validation import Score, validate
from rollboard.backend.training.jobs.warm_start import run_warm_start
from rollboard.backend.training.models.adapters import prepare_to_train, save_weights
from rollboard.backend.training.models.chat_template import (
    open_reasoning,
    prompt_forms,
    prompt_ids,
    template_accepts,
)
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.reply_end import ReplyEnd

logger = logging.getLogger(__name__)

_WEIGHTS, _CASES = "adapter_model.safetensors", "cases.txt"
_SPARE_TOKENS = 64  # For a follow-up's message and template, and the few that a sampler keeps for itself.


def train_with_engine(job: Job, interpreter: Interpreter) -> None:
    """Run the phases in order. A resumed attempt skips what an earlier one finished."""
    steps = job.spec.total_steps(len(job.train_scenarios))
    _prepare_resume(job)
    if job.resume_step < steps:
        _train(job, interpreter, steps)
    _choose_trained(job, steps)
    saved = ["trained"] if job.spec.warm_start.source == "none" else ["warm-start", "trained"]
    evaluation = HeldOutEvaluation(job, steps, planned_policies(job, ["base", *saved]))
    for name in ["base", *saved]:
        evaluation.report_progress(f"Loading {name}")
        policy = greedy_policy(job, _open(job, None if name == "base" else job.folder.checkpoints / name))
        evaluation.play(name, policy)
        if name == "trained":
            evaluation.finish_training_evaluation(policy)
        del policy  # Only one model is in memory at a time.


def _prepare_resume(job: Job) -> None:
    job.discard_later_checkpoints()
    if job.resume_step:
        if (_resume_folder(job) / _CASES).read_text() != scenarios_hash(job.train_scenarios):
            raise CasesChanged(job.resume_step)
        job.reporter.provenance({"resumed_from_step": job.resume_step})


def _resume_folder(job: Job) -> Path:
    return checkpoints.resume_folder(checkpoints.path_for_step(job.folder, job.resume_step))


def _train(job: Job, interpreter: Interpreter, steps: int) -> None:
    """Warm-start the model here, leave it on disk, and have the script train it from there."""
    spec, start = job.spec, job.folder.output / "start"
    is_full, is_warm = spec.tuning == "full", spec.warm_start.source != "none"
    progress = partial(job.reporter.progress, "downloading")
    model = open_model(job, spec.model, progress, in_float32=is_full and is_warm)
    cases, longest = _choose_cases(job, model, steps)
    is_changed = is_warm or not is_full or model.has_adapter
    if is_changed:
        prepare_to_train(model, spec)
    job.reporter.provenance({**model_facts(model), "tuning": spec.tuning, **_kl_facts(job, model)})
    if is_warm:
        run_warm_start(job, model)
    if _validates(job) and not job.resume_step:
        job.reporter.progress("training", "Checking the starting point on the validation split", 0, steps)
        validate(job, model, 0)
    if is_changed:
        save_weights(model, start)
    plan = _plan(job, model, cases, longest) | {
        "steps": steps,
        "model": str(start if is_full and is_changed else model.files.folder),
        "adapter": None if is_full else str(start),
    }
    _ = model.end_token_ids, model.decode([])  # They are cached, and outlast the network.
    model.network = None
    _free_memory()
    keep = partial(_keep_model, job, model) if is_full else partial(_keep_adapter, job, start)
    try:
        EngineSession(job, cases, steps, partial(_read_reply, job, model), keep).run(interpreter, plan)
        if not is_full:
            last = checkpoints.path_for_step(job.folder, steps)
            before, after = (load_file(each / _WEIGHTS) for each in (start, last))
            is_same = all(torch.equal(weight.float(), after[name].float()) for name, weight in before.items())
            job.reporter.provenance({"weights_changed": not is_same})
    finally:
        shutil.rmtree(start, ignore_errors=True)


def _kl_facts(job: Job, model: LoadedModel) -> JsonObject:
    """Say what KL is measured from. On a GPU, Unsloth leaves the starting adapter out of that."""
    if model.device == "cuda":
        name, words = "base", f"{model.files.name}, without any adapter"
    elif job.spec.warm_start.source != "none":
        name, words = "warm-start", f"{job.spec.model} after this run's warm start"
    else:
        name, words = "base", f"{job.spec.model}, as loaded"
    return {"kl_reference": name, "kl_reference_model": words if job.spec.grpo.beta else None}


def _choose_cases(job: Job, model: LoadedModel, steps: int) -> tuple[list[Case], int]:
    """Return as many cases as the run can use, of those whose prompts fit, and the longest one's tokens."""
    spec, needed = job.spec, job.spec.grpo.prompts_per_step
    job.reporter.progress("reading the task", "Collecting the prompts")
    room = min(model.context or 10**9, spec.rollouts.max_trajectory_tokens) - spec.sampling.max_reply_tokens
    limit = min(room - 1, spec.sampling.max_prompt_tokens or room)
    shuffled = random.Random(spec.seed).sample(list(job.train_scenarios), len(job.train_scenarios))
    cases = list(islice(collect_cases(job.rollout_runner, shuffled), steps * needed * 2))
    try:
        lengths = [len(prompt_ids(model.tokenizer, each.prompt)) for each in cases]
    except TemplateError as error:
        raise RollboardError(f"The model's chat template refuses the prompt: {error}") from None
    fitting = [each for each, length in zip(cases, lengths, strict=True) if length <= limit]
    cause = f"{len(cases) - len(fitting)} of {len(cases)} prompts are longer than {max(0, limit)} tokens"
    if len(fitting) < needed:
        raise RollboardError(
            f"A step needs {needed} cases, and {cause}. See sampling.max_prompt_tokens, "
            "sampling.max_reply_tokens and the model's context."
        )
    if len(fitting) < len(cases):
        logger.warning("%s, and are left out", cause)
    return fitting[: steps * needed], max(each for each in lengths if each <= limit)


def _plan(job: Job, model: LoadedModel, cases: Sequence[Case], longest: int) -> dict[str, Any]:
    spec, tokenizer = job.spec, model.tokenizer
    follow_ups = (
        [CHECK_PROMPT] if spec.rollouts.mode == "agent" and job.rollout_runner.task.max_turns > 1 else []
    )
    tokens = longest + (1 + len(follow_ups)) * (spec.sampling.max_reply_tokens + _SPARE_TOKENS)
    sections = {"seed", "grpo", "sampling", "rollouts", "compute"}
    return {
        "spec": spec.model_dump(mode="json", include=sections),
        "resume": str(_resume_folder(job)) if job.resume_step else None,
        "chat_template": tokenizer.chat_template,
        "context": min(tokens, model.context or tokens),
        "device": model.device,
        "precision": model.hardware.precision,
        "prompts": [
            next(form for form in prompt_forms(each.prompt) if template_accepts(tokenizer, form))
            for each in cases
        ],
        "follow_ups": follow_ups,
    }


def _read_reply(job: Job, model: LoadedModel, prompt: list[Message], ids: list[int]) -> Reply:
    """Read sampled tokens as an evaluation would, which stops at the first complete action."""
    opening = open_reasoning(model.tokenizer, prompt_ids(model.tokenizer, prompt))
    is_complete = job.rollout_runner.task.is_complete
    end = ReplyEnd(model, lambda text: is_complete(strip_thinking(opening + text)), len(ids))
    length, reason = end.find(ids)
    return Reply(text=opening + model.decode(ids[:length]), finish_reason=reason, token_ids=ids[:length])


def _keep_adapter(job: Job, start: Path, saved: Path, step: int) -> Path:
    """Keep the trainer's folder to resume from, and put its weights beside the run's own adapter settings.

    The trainer's settings would name the base model by its folder on this machine.
    """
    folder = checkpoints.path_for_step(job.folder, step)
    shutil.copytree(start, folder, ignore=shutil.ignore_patterns(_WEIGHTS))
    resume = saved.rename(checkpoints.resume_folder(folder))
    files.link_or_copy(resume / _WEIGHTS, folder / _WEIGHTS)
    (resume / _CASES).write_text(scenarios_hash(job.train_scenarios))
    checkpoints.mark_complete(folder)
    return folder


def _keep_model(job: Job, model: LoadedModel, saved: Path, step: int) -> Path:
    model.tokenizer.save_pretrained(saved)
    files.fsync(*saved.iterdir())
    job.folder.checkpoints.mkdir(exist_ok=True)
    return saved.rename(checkpoints.path_for_step(job.folder, step))


def _validates(job: Job) -> bool:
    return bool(job.spec.evaluation.validate_every and job.rollout_runner.task.validation)


def _choose_trained(job: Job, steps: int) -> None:
    """Make `trained` of the checkpoint that does best on the validation split, or else of the last."""
    found = job.folder.checkpoints.glob("checkpoint-*")
    # The runner may delete any but the newest few meanwhile.
    kept = sorted(checkpoints.parse_step(each.name) or 0 for each in found)[
        -(job.spec.grpo.keep_checkpoints or 0) :
    ]
    scores, checked = dict[int, Score](), 0
    for step in kept if _validates(job) else ():
        if step == steps or step - checked >= job.spec.evaluation.validate_every:
            job.reporter.progress("evaluating", f"Checking step {step} on the validation split")
            score, checked = (
                validate(job, _open(job, checkpoints.path_for_step(job.folder, step)), step),
                step,
            )
            scores |= {} if score is None else {step: score}
    best = max(scores, key=lambda step: (scores[step], step), default=steps)
    trained, ignored = job.folder.checkpoints / "trained", shutil.ignore_patterns("resume")
    shutil.rmtree(trained, ignore_errors=True)
    shutil.copytree(
        checkpoints.path_for_step(job.folder, best), trained, ignore=ignored, copy_function=files.link_or_copy
    )
    job.reporter.checkpoint(trained, best)
    job.reporter.provenance(
        {"trained_step": best, "trained_chosen_by": "validation" if scores else "last step"}
    )


def _open(job: Job, checkpoint: Path | None) -> LoadedModel:
    """Load a checkpoint, or else the run's starting model, as an evaluation of it would."""
    _free_memory()
    source = job.sources[job.spec.model] if checkpoint is None else str(checkpoint)
    spec = job.spec.model_copy(update={"kind": "eval"})  # No memory is held back for an optimiser.
    return open_model(replace(job, spec=spec, sources={source: source}), source, lambda *_: None)


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
