"""The warm start phase of a training job: it finds the examples, and records and saves what they teach."""

import json
import logging
from contextlib import AbstractContextManager, nullcontext

from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.rollouts.runner import RolloutRunner, bundled_runner
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.provenance import file_hash, user_file_hash
from rollboard.backend.training.jobs.validation import validate
from rollboard.backend.training.models.adapters import restore_weights, save_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.teachers import demonstrations
from rollboard.backend.training.transcripts import copy_path, count_examples, parse_copy, require_trainable
from rollboard.backend.training.warm_start import Batches, TranscriptBatches, tokenize, warm_start

logger = logging.getLogger(__name__)


def run_warm_start(job: Job, model: LoadedModel) -> None:
    """Run the warm start, or load the one that an earlier attempt finished."""
    folder = job.folder.checkpoints / "warm-start"
    record = checkpoints.resume_folder(folder) / "losses.json"
    if checkpoints.is_complete(folder):
        restore_weights(model, folder)
        for step, loss in enumerate(json.loads(record.read_bytes()), start=1):
            if step > job.resume_step:  # This attempt hides the earlier one's points from there on.
                job.reporter.metrics(step, {"warm_start/loss": loss})
    else:
        if job.resume_step:
            raise RollboardError(
                f"{folder} is damaged, and KL is measured against it. Go on with `rollboard branch` instead."
            )
        settings = job.spec.warm_start
        job.reporter.progress("warm start", f"Step 0 of {settings.steps}", 0, settings.steps)
        job.reporter.provenance({"warm_start_source": settings.source})
        losses = (_learn_from_transcripts if settings.reads_transcripts else _learn_from_teacher)(job, model)
        save_weights(model, folder)
        record.parent.mkdir()
        record.write_text(json.dumps(losses))
        checkpoints.mark_complete(folder)
    job.reporter.checkpoint(folder, 0)


def keep_as_trained(job: Job, model: LoadedModel) -> None:
    """Make the warm start the checkpoint `trained`, in a run that takes no GRPO step."""
    save_weights(model, folder := job.folder.checkpoints / "trained")
    job.reporter.checkpoint(folder, 0)
    job.reporter.provenance({"trained_step": 0, "trained_chosen_by": "warm start"})
    # There is no checkpoint to pick, but a sweep ranks its runs by this score.
    if job.spec.evaluation.validate_every and job.rollout_runner.task.validation:
        job.reporter.progress("evaluating", "Checking the warm start on the validation split")
        validate(job, model, 0)


def _learn_from_transcripts(job: Job, model: LoadedModel) -> list[float]:
    if not (path := copy_path(job.folder)).is_file():
        raise RollboardError(f"The warm start's examples are no longer in {path}. Clone the run.")
    stored = parse_copy(path.read_text(encoding="utf-8"))
    # Admission has checked this too, but the task's cases may have changed while the run waited.
    kept = require_trainable(stored, job.rollout_runner.task)
    examples, left_out = count_examples(kept), count_examples(stored) - count_examples(kept)
    logger.info(
        "Warm start on %d examples. %d of validation or held-out cases are left out", examples, left_out
    )
    job.reporter.provenance(
        {"warm_start_hash": file_hash(path), "warm_start_examples": examples, "warm_start_left_out": left_out}
    )
    batches = TranscriptBatches(model, kept, job.spec.seed)
    losses, drawn = _take_steps(job, model, batches)
    if batches.too_long:
        logger.warning("%d examples did not fit the model's context, and were passed over", batches.too_long)
    job.reporter.provenance({"warm_start_drawn": drawn, "warm_start_too_long": batches.too_long})
    return losses


def _learn_from_teacher(job: Job, model: LoadedModel) -> list[float]:
    if job.spec.warm_start.kind == "function":
        job.reporter.provenance({"warm_start_hash": user_file_hash(job.home, job.spec.warm_start.source)})
    try:
        with _teacher_runner(job) as rollout_runner:

            def batches(wanted: int, seed: int) -> list[Reply]:
                turns = demonstrations(rollout_runner, job.spec, job.home, wanted, seed)
                return [tokenize(model, turn) for turn in turns]

            losses, drawn = _take_steps(job, model, batches)
    except ServerGone:
        save_weights(model, folder := checkpoints.path_for_step(job.folder, 0))
        job.reporter.checkpoint(folder, 0)
        raise
    job.reporter.provenance({"warm_start_examples": drawn})
    return losses


def _take_steps(job: Job, model: LoadedModel, batches: Batches) -> tuple[list[float], int]:
    """Train, and return each step's loss and the number of examples in all steps together."""
    steps, losses, drawn = job.spec.warm_start.steps, [], 0
    for step, (loss, examples) in enumerate(warm_start(model, batches, job.spec), start=1):
        losses.append(loss)
        drawn += examples
        logger.info("Warm start step %d of %d: loss %.3f", step, steps, loss)
        job.reporter.metrics(step, {"warm_start/loss": loss})
        job.reporter.progress("warm start", f"Step {step} of {steps}", step, steps)
    return losses, drawn


def _teacher_runner(job: Job) -> AbstractContextManager[RolloutRunner]:
    task = job.rollout_runner.task
    if job.spec.server and job.spec.warm_start.source == "expert" and task.expert_needs_own_environment:
        logger.info("The expert knows only the bundled environment, so the warm start is played there")
        job.reporter.provenance({"warm_start_played_on": "the bundled environment"})
        return bundled_runner(task)
    return nullcontext(job.rollout_runner)
