"""The training job: load, warm start, GRPO, then compare the policies on held-out cases."""

import logging
from functools import partial

from rollboard.backend.endpoints.outages import ServerGone
from rollboard.backend.jobs.evaluate import HeldOutEvaluation, planned_policies
from rollboard.backend.jobs.grpo import run_grpo
from rollboard.backend.jobs.job import Job
from rollboard.backend.jobs.models import greedy_policy, model_facts, open_model
from rollboard.backend.models.adapters import add_adapter, restore_adapter, save_adapter
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.training.warm_start import warm_start

logger = logging.getLogger(__name__)


def train(job: Job) -> None:
    spec = job.spec
    model = open_model(job, spec.model, partial(job.reporter.progress, "downloading"))
    if model.files.adapter is None:
        add_adapter(model, spec.lora, spec.seed)
    else:
        logger.info("Training the given adapter further, so the lora settings are not used")
    warm = spec.warm_start.source != "none"
    job.reporter.provenance({**model_facts(model), "kl_reference": "warm-start" if warm else "base"})
    if warm:
        _warm_start(job, model)
    steps = run_grpo(job, model)
    _evaluate(job, model, steps, ["warm-start", "trained"] if warm else ["trained"])


def _warm_start(job: Job, model: LoadedModel) -> None:
    steps = job.spec.warm_start.steps
    job.reporter.progress("warm start", f"Step 0 of {steps}", 0, steps)
    try:
        for step, loss in enumerate(warm_start(model, job.arena, job.spec), start=1):
            logger.info("Warm start step %d of %d: loss %.3f", step, steps, loss)
            job.reporter.metrics(step, {"warm_start/loss": loss})
            job.reporter.progress("warm start", f"Step {step} of {steps}", step, steps)
    except ServerGone:
        _keep(job, model, "checkpoint-0")
        raise
    _keep(job, model, "warm-start")


def _keep(job: Job, model: LoadedModel, name: str) -> None:
    folder = job.folder.checkpoints / name
    save_adapter(model, folder)
    job.reporter.checkpoint(folder, 0)


def _evaluate(job: Job, model: LoadedModel, step: int, adapters: list[str]) -> None:
    """Adapters are read back from disk, so the scores belong to the files that the user gets."""
    evaluation = HeldOutEvaluation(job, step, planned_policies(job, ["base", *adapters]))
    policy = greedy_policy(job, model)
    if model.files.adapter is None:
        with model.network.disable_adapter():
            evaluation.play("base", policy)
    else:
        restore_adapter(model, model.files.adapter)
        evaluation.play("base", policy)
    for name in adapters:
        restore_adapter(model, job.folder.checkpoints / name)
        evaluation.play(name, policy)
    evaluation.play_the_rest(policy)
