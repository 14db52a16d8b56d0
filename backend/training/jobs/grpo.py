"""The GRPO phase of a training job: what is recorded, checked and kept around each step."""

import logging
import shutil
import signal
from collections.abc import Sequence

from pydantic import BaseModel

from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.training.callback import StepCallback
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.jobs.job import Job, Stopped
from rollboard.backend.training.jobs.provenance import scenarios_hash
from rollboard.backend.training.jobs.validation import Best, Choice, validate
from rollboard.backend.training.learner import EpisodeTrainer
from rollboard.backend.training.models.adapters import restore_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ReadAhead
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.rollouts import Rollouts, play_groups
from rollboard.backend.training.trl_config import grpo_config

logger = logging.getLogger(__name__)

MAX_UNSCORED_STEPS = 3
_STATE = "phase.json"


class _State(BaseModel):
    """What a checkpoint needs besides the trainer's own files."""

    best: Choice | None
    is_checked: bool  # A stop does not wait for the step's validation.
    cases: str


def run_grpo(job: Job, model: LoadedModel, world: World = SINGLE_PROCESS) -> int:
    """Leaves the chosen weights in the checkpoint `trained`, and returns the number of steps."""
    steps = job.spec.total_steps(len(job.train_scenarios))
    phase = _GrpoPhase(job, model, steps, world)
    config = grpo_config(job.spec, model.hardware, steps, job.folder.checkpoints)
    # The trainer takes its reference from the weights as they are now, so a checkpoint's come later.
    trainer = EpisodeTrainer(model, config, job.train_scenarios, phase.collect, world)
    trainer.add_callback(StepCallback(phase))
    if world.is_main_process:
        phase.begin()
    # Elsewhere SIGTERM ends the job at once. Here it waits for the step, to save a checkpoint.
    previous = signal.signal(signal.SIGTERM, lambda *_: phase.stop_requested.set())
    try:
        if job.resume_step < steps:
            trainer.train(str(checkpoints.at_step(job.folder, job.resume_step)) if job.resume_step else None)
    except ServerGone:
        trainer.save_last_step()
        phase.on_checkpoint(trainer.state.global_step)
        if not phase.stop_requested.is_set():
            raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    if phase.failure is not None:
        raise RollboardError(phase.failure)
    if phase.stop_requested.is_set():
        raise Stopped
    return steps


class _GrpoPhase:
    def __init__(self, job: Job, model: LoadedModel, steps: int, world: World) -> None:
        self._job, self._model, self._steps, self._world = job, model, steps, world
        self._validate_every = job.spec.evaluation.validate_every
        if not (job.rollout_runner.task.validation or job.spec.evaluation.held_out_curve):
            self._validate_every = 0
        self._best, self._checked_step = Best(job, model), job.resume_step
        self._unscored_steps = 0
        self._watch = job.rollout_runner.watch
        self.stop_requested = self._watch.stop_requested
        self.failure: str | None = None

    def begin(self) -> None:
        step = self._job.resume_step
        for folder in self._job.folder.checkpoints.glob("checkpoint-*"):
            if (checkpoints.step_of(folder.name) or 0) > step:  # It was cut short.
                shutil.rmtree(folder)
        if step:
            self._resume(step)
        elif self._validate_every:
            self._report(0, "Checking the starting point on the validation split")
            validate(self._job, self._model, 0)
        self._job.rollout_runner.take_metrics()  # What came before is no part of the next step.
        self._report(step, f"Step {step} of {self._steps}")

    def collect(
        self, scenarios: Sequence[Scenario], step: int, read_ahead: ReadAhead, cache: PrefixCache
    ) -> Rollouts:
        self._watch.step = step
        played, rollouts = play_groups(
            self._model,
            self._job.rollout_runner,
            self._job.spec,
            scenarios,
            step,
            read_ahead,
            cache,
            self._world,
        )
        self._job.reporter.episodes("train", "training", step, played)
        self._job.reporter.metrics(step, self._job.rollout_runner.take_metrics())
        if abandoned := next(filter(None, self._world.gather(self._watch.abandoned)), None):
            self._watch.abandoned = abandoned
            # The step is dropped whole, so the checkpoint is that of the one before.
            self._job.reporter.metrics(step, {"episodes/unscored": rollouts.metrics["episodes/unscored"]})
            self._watch.require_server()
        self._unscored_steps = 0 if rollouts.replies else self._unscored_steps + 1
        if self._unscored_steps >= min(MAX_UNSCORED_STEPS, self._steps):
            self.failure = (
                f"No episode was scored in {self._unscored_steps} steps in a row. {played[0].episode.error}"
            )
        return rollouts

    def should_stop(self) -> bool:
        """The same in every process of a team."""
        if is_asked := any(self._world.gather(self.stop_requested.is_set())):
            self.stop_requested.set()
        return is_asked or self.failure is not None

    def on_step(self, step: int, metrics: dict[str, float]) -> None:
        if not self._world.is_main_process:
            return
        if self._unscored_steps:
            # TRL logs a loss and a gradient of 0 for a step that had nothing to learn from.
            metrics = {name: value for name, value in metrics.items() if name not in ("loss", "grad_norm")}
        self._job.reporter.metrics(step, metrics)
        self._report(step, f"Step {step} of {self._steps}")
        shown = ", ".join(
            f"{name} {metrics[name]:.3f}" for name in ("reward", "kl", "loss") if name in metrics
        )
        logger.info(
            "Step %d of %d in %.1f s: %s", step, self._steps, metrics["step_time"], shown or "unscored"
        )
        if not self._is_ending():
            self._check(step)

    def on_checkpoint(self, step: int) -> None:
        if not self._world.is_main_process:
            return
        folder = checkpoints.at_step(self._job.folder, step)
        if not (checkpoints.has_only_weights(folder) or checkpoints.is_whole(folder)):
            state = _State(best=self._best.choice, is_checked=self._checked_step == step, cases=self._cases())
            (checkpoints.resume_folder(folder) / _STATE).write_text(state.model_dump_json())
            self._best.copy_to(checkpoints.resume_folder(folder))
            self._job.reporter.flush()  # A resume will not write these steps' events again.
            checkpoints.seal(folder)
        self._job.reporter.checkpoint(folder, step)

    def _resume(self, step: int) -> None:
        folder = checkpoints.at_step(self._job.folder, step)
        state = _State.model_validate_json((checkpoints.resume_folder(folder) / _STATE).read_bytes())
        if state.cases != self._cases():
            raise RollboardError(
                f"The task's cases have changed since step {step}, so this would not be the same run. "
                "Put them back, or go on from a checkpoint with `rollboard branch`."
            )
        logger.info("Resuming from step %d", step)
        self._job.reporter.checkpoint(folder, step)
        self._job.reporter.provenance({"resumed_from_step": step})
        restore_weights(self._model, folder)
        self._best.restore(state.best, checkpoints.resume_folder(folder))
        if not state.is_checked:
            self._check(step)

    def _cases(self) -> str:
        task = self._job.rollout_runner.task
        return scenarios_hash([*self._job.train_scenarios, *task.validation, *task.held_out])

    def _is_ending(self) -> bool:
        return self.failure is not None or self.stop_requested.is_set()

    def _report(self, step: int, detail: str) -> None:
        self._job.reporter.progress("training", detail, step, self._steps)

    def _check(self, step: int) -> None:
        is_last = step == self._steps
        is_due = self._validate_every and (is_last or step % self._validate_every == 0)
        self._best.consider(step, validate(self._job, self._model, step) if is_due else None, is_last)
        self._checked_step = step
