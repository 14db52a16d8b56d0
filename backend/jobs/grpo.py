"""The GRPO phase of a training job: what is recorded, checked and kept around each step."""

import logging
import signal
from collections.abc import Sequence
from statistics import fmean

from rollboard.backend import wording
from rollboard.backend.endpoints.outages import ServerGone
from rollboard.backend.episodes import Episode, Scenario, success_rate
from rollboard.backend.errors import RollboardError
from rollboard.backend.events import PlayedEpisode
from rollboard.backend.jobs.job import Job, Stopped
from rollboard.backend.jobs.models import greedy_policy
from rollboard.backend.models.adapters import save_weights
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_cache import PrefixCache
from rollboard.backend.policies.model import ReadAhead
from rollboard.backend.training.callback import StepCallback
from rollboard.backend.training.config import grpo_config
from rollboard.backend.training.rollouts import Rollouts, play_groups
from rollboard.backend.training.trainer import EpisodeTrainer

logger = logging.getLogger(__name__)

MAX_UNSCORED_STEPS = 3
MIN_VALIDATED_SHARE = 0.8


def run_grpo(job: Job, model: LoadedModel) -> int:
    """Leaves the chosen weights in the checkpoint `trained`, and returns the number of steps."""
    steps = job.spec.total_steps(len(job.train_scenarios))
    phase = _GrpoPhase(job, model, steps)
    config = grpo_config(job.spec, model.hardware, steps, job.folder.checkpoints)
    trainer = EpisodeTrainer(model, config, job.train_scenarios, phase.collect)
    trainer.add_callback(StepCallback(phase))
    phase.begin()
    # Elsewhere SIGTERM ends the job at once. Here it waits for the step, to save a checkpoint.
    previous = signal.signal(signal.SIGTERM, lambda *_: phase.stop_requested.set())
    try:
        trainer.train()
    except ServerGone:
        trainer.save_last_step()
        phase.on_checkpoint(trainer.state.global_step)
        if not phase.stop_requested.is_set():
            raise
    signal.signal(signal.SIGTERM, previous)
    if phase.failure is not None:
        raise RollboardError(phase.failure)
    if phase.stop_requested.is_set():
        raise Stopped
    return steps


class _GrpoPhase:
    def __init__(self, job: Job, model: LoadedModel, steps: int) -> None:
        self._job, self._model, self._steps = job, model, steps
        self._validate_every = job.spec.evaluation.validate_every
        if not (job.arena.task.validation or job.spec.evaluation.held_out_curve):
            self._validate_every = 0
        self._best: tuple[float, float] | None = None
        self._unscored_steps = 0
        self._watch = job.arena.watch
        self.stop_requested = self._watch.stop_requested
        self.failure: str | None = None

    def begin(self) -> None:
        if self._validate_every:
            self._report(0, "Checking the starting point on the validation split")
            self._validate(0)
        self._job.arena.take_metrics()  # What came before is no part of step 1.
        self._report(0, f"Step 0 of {self._steps}")

    def collect(
        self, scenarios: Sequence[Scenario], step: int, read_ahead: ReadAhead, cache: PrefixCache
    ) -> Rollouts:
        self._watch.step = step
        played, rollouts = play_groups(
            self._model, self._job.arena, self._job.spec, scenarios, step, read_ahead, cache
        )
        self._job.reporter.episodes("train", "training", step, played)
        self._job.reporter.metrics(step, self._job.arena.take_metrics())
        if self._watch.abandoned:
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
        return self.failure is not None or self.stop_requested.is_set()

    def on_step(self, step: int, metrics: dict[str, float]) -> None:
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
        if not self.should_stop():
            self._keep_if_best(step)

    def on_checkpoint(self, step: int) -> None:
        self._job.reporter.checkpoint(self._job.folder.checkpoints / f"checkpoint-{step}", step)

    def _report(self, step: int, detail: str) -> None:
        self._job.reporter.progress("training", detail, step, self._steps)

    def _keep_if_best(self, step: int) -> None:
        is_last = step == self._steps
        is_due = self._validate_every and (is_last or step % self._validate_every == 0)
        score = self._validate(step) if is_due else None
        if score is not None and (self._best is None or score >= self._best):
            self._best = score
            self._keep(step, "validation")
        elif is_last and self._best is None:
            self._keep(step, "last step")

    def _keep(self, step: int, chosen_by: str) -> None:
        folder = self._job.folder.checkpoints / "trained"
        save_weights(self._model, folder)
        self._job.reporter.checkpoint(folder, step)
        self._job.reporter.provenance({"trained_step": step, "trained_chosen_by": chosen_by})

    def _validate(self, step: int) -> tuple[float, float] | None:
        """Success rate and mean reward. A check with many unscored cases cannot be ranked."""
        task, settings = self._job.arena.task, self._job.spec.evaluation
        if settings.held_out_curve:
            self._check(step, "held_out", task.held_out[: settings.episodes])
        cases = task.validation[: settings.validation_episodes]
        episodes, score = self._check(step, "eval", cases)
        self._job.reporter.episodes(
            "validation", "training", step, [PlayedEpisode(episode=each) for each in episodes]
        )
        scored = sum(each.reward is not None for each in episodes)
        return score if scored >= MIN_VALIDATED_SHARE * len(episodes) else None

    def _check(
        self, step: int, name: str, cases: Sequence[Scenario]
    ) -> tuple[list[Episode], tuple[float, float] | None]:
        episodes = self._job.arena.play(greedy_policy(self._job, self._model), cases)
        rewards = [each.reward for each in episodes if each.reward is not None]
        if not rewards:
            return episodes, None
        reward, success = fmean(rewards), success_rate(each.success for each in episodes)
        rate = {} if success is None else {f"{name}_success_rate": success}
        self._job.reporter.metrics(step, {f"{name}_reward": reward, **rate})
        logger.info("Step %d, %s: reward %.3f, success %s", step, name, reward, wording.percent(success))
        return episodes, (success or 0.0, reward)
