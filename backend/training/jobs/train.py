"""The training job: load the model, warm-start it, run GRPO, then evaluate on held-out cases."""

import gc
from functools import partial

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.distributed import World
from rollboard.backend.training.jobs.ahead.pool import SamplerPool, launch_samplers
from rollboard.backend.training.jobs.evaluate import HeldOutEvaluation, planned_policies
from rollboard.backend.training.jobs.grpo import run_grpo
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.launcher import launch_workers
from rollboard.backend.training.jobs.models import greedy_policy, model_facts, open_model
from rollboard.backend.training.jobs.vllm_trial import try_vllm
from rollboard.backend.training.jobs.warm_start import keep_as_trained, run_warm_start
from rollboard.backend.training.models.adapters import (
    fingerprint,
    prepare_to_train,
    restore_adapter,
    trainable_weights,
)
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.loading import LoadedModel, load_model
from rollboard.backend.training.support import require_support
from rollboard.backend.training.trl_config import vllm_context


def train(job: Job, order: JobOrder) -> None:
    """Run a training job's phases in order. A resumed attempt skips what an earlier one finished."""
    spec = job.spec
    require_support(spec)
    is_full, warm = spec.tuning == "full", spec.warm_start.source != "none"
    # In 16 bits, a weight would round a small update away.
    model = open_model(job, spec.model, partial(job.reporter.progress, "downloading"), in_float32=is_full)
    prepare_to_train(model, spec)
    job.reporter.provenance({**model_facts(model), "tuning": spec.tuning})
    if spec.runs_grpo:
        job.reporter.provenance(
            {
                "kl_reference": "warm-start" if warm else "base",
                "kl_reference_model": _describe_kl_reference(spec, model) if spec.grpo.beta else None,
            }
        )
    if (
        warm
        and spec.runs_grpo
        and (spec.compute.vllm, model.device) == ("colocate", "cuda")
        and model.context
    ):
        job.reporter.progress("downloading", "Trying vLLM")
        try_vllm(model.files.folder, spec.compute, vllm_context(spec, model.context))
    if warm:
        run_warm_start(job, model)
    if spec.runs_grpo:
        with launch_workers(job, order, model) as world, launch_samplers(job, order, model) as samplers:
            steps = _run_grpo_and_compare_weights(job, model, world, samplers)
    else:
        steps = 0
        keep_as_trained(job, model)
    saved = ["warm-start", "trained"] if warm and spec.runs_grpo else ["trained"]
    evaluation = HeldOutEvaluation(job, steps, planned_policies(job, ["base", *saved]))
    # Weights are read back from disk, so the scores belong to the files that the user gets.
    (_evaluate_full_models if is_full else _evaluate_adapters)(job, model, evaluation, saved)
    evaluation.finish_training_evaluation(greedy_policy(job, model))


def _describe_kl_reference(spec: RunSpec, model: LoadedModel) -> str:
    is_adapter = model.files.adapter is not None
    words = f"the adapter {spec.model}" if is_adapter else spec.model
    if is_adapter and spec.tuning == "full":
        words += " merged into its base"
    if model.is_4bit:
        words += " on a 4-bit base" if is_adapter else " in 4 bits"
    if spec.warm_start.source != "none":
        return f"{words} after this run's warm start"
    return f"{words}, as loaded"


def _run_grpo_and_compare_weights(
    job: Job, model: LoadedModel, world: World, samplers: SamplerPool | None
) -> int:
    weights = trainable_weights(model)
    before = fingerprint(weights)
    try:
        return run_grpo(job, model, world, samplers)
    finally:
        job.reporter.provenance({"weights_changed": fingerprint(weights) != before})


def _evaluate_adapters(
    job: Job, model: LoadedModel, evaluation: HeldOutEvaluation, adapters: list[str]
) -> None:
    if model.files.adapter is None:
        with model.network.disable_adapter():
            evaluation.play("base", greedy_policy(job, model))
    else:
        restore_adapter(model, model.files.adapter)
        evaluation.play("base", greedy_policy(job, model))
    for name in adapters:
        restore_adapter(model, job.folder.checkpoints / name)
        evaluation.play(name, greedy_policy(job, model))


def _evaluate_full_models(
    job: Job, model: LoadedModel, evaluation: HeldOutEvaluation, names: list[str]
) -> None:
    """Load and play each model in turn, as an evaluation job would. The last stays loaded."""
    folders = [job.folder.checkpoints / name for name in names]
    saved = {folder.name: ModelFiles(str(folder), None, folder) for folder in folders}
    for name, files in {"base": model.files, **saved}.items():
        evaluation.report_progress(f"Loading {name}")
        model.network = None
        gc.collect()  # The trainer is in a reference cycle, and holds the optimiser and the reference model.
        torch.cuda.empty_cache()
        model.network = load_model(files, model.hardware, job.spec.compute).network
        evaluation.play(name, greedy_policy(job, model))
