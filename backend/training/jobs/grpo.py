"""The GRPO phase of a training job: it runs the loop, and records, validates and saves around each step."""

import logging
import signal
from pathlib import Path

from pydantic import BaseModel

from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.advantages import Advantage, Group
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.jobs.ahead.pool import SamplerPool
from rollboard.backend.training.jobs.job import MAX_UNSCORED_STEPS, CasesChanged, Job, Stopped
from rollboard.backend.training.jobs.provenance import hashes_as_extended, scenarios_hash
from rollboard.backend.training.jobs.validation import BestCheckpoint, BestStep, Plateau, validate
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.loop import train_loop
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.trl_config import grpo_config

logger = logging.getLogger(__name__)

_STATE_FILE, _GRAPH_FILE = "phase.json", "states.json"


class _ResumeState(BaseModel):
    """What a checkpoint needs besides the learner's own files."""

    best: BestStep | None
    is_checked: bool  # A stop does not wait for the step's validation.
    cases: str
    plateau: Plateau = Plateau()


def run_grpo(
    job: Job, model: LoadedModel, world: World = SINGLE_PROCESS, samplers: SamplerPool | None = None
) -> int:
    """Train to the last step, leave the best weights in the checkpoint `trained`, and return that step.

    Raises `Stopped` after saving a checkpoint, if a stop was asked for. Only the main process has `samplers`.
    """
    spec, scenarios = job.spec, job.train_scenarios
    config = grpo_config(
        spec, model.hardware, spec.total_steps(len(scenarios)), job.folder.checkpoints, model.context
    )
    checkpoint = checkpoints.path_for_step(job.folder, job.resume_step) if job.resume_step else None
    state = _load_resume_state(job, checkpoint) if checkpoint else None
    steps_per_epoch = len(scenarios) // spec.grpo.prompts_per_step
    learner = Learner(model, config, steps_per_epoch, world, checkpoint, spec.rollouts.ahead)
    graph = StateGraph()
    if checkpoint and spec.rollouts.credit == "state":
        graph.load(checkpoints.resume_folder(checkpoint) / _GRAPH_FILE)
    callbacks = _JobCallbacks(job, learner, graph, samplers)
    stop_requested = job.rollout_runner.watch.stop_requested
    if world.is_main_process:
        callbacks.begin(state)
    # Elsewhere SIGTERM ends the job at once. Here it waits for the step, to save a checkpoint.
    previous = signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    try:
        if not callbacks.has_converged():
            train_loop(learner, job.rollout_runner, scenarios, spec, callbacks, graph, job.state_visits)
    except ServerGone:
        callbacks.save_checkpoint(learner.steps_done)
        if not stop_requested.is_set():
            raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    if callbacks.failure is not None:
        raise RollboardError(callbacks.failure)
    if stop_requested.is_set():
        raise Stopped
    if learner.steps_done < config.max_steps and world.is_main_process:
        logger.info("Training ends early, since validation has levelled off (evaluation.patience)")
        job.reporter.provenance({"stopped_early_at": learner.steps_done})
    return learner.steps_done


class _JobCallbacks:
    """A job's `LoopCallbacks`. Every rank has them, but only the main process's record anything."""

    def __init__(self, job: Job, learner: Learner, graph: StateGraph, samplers: SamplerPool | None) -> None:
        self._graph, self._plateau, self._samplers = graph, Plateau(), samplers
        self._sampler_metrics: dict[str, float] = {}
        self._job, self._learner, self._world = job, learner, learner.world
        self._steps: int = learner.config.max_steps
        self._reporter, self._watch = job.reporter, job.rollout_runner.watch
        self._validate_every = job.spec.evaluation.validate_every
        if not (job.rollout_runner.task.validation or job.spec.evaluation.held_out_curve):
            self._validate_every = 0
        self._best, self._validated_step = BestCheckpoint(job, learner.model), job.resume_step
        self._unscored_steps = 0
        self.failure: str | None = None

    def begin(self, state: _ResumeState | None) -> None:
        """Pick up from the checkpoint, or validate the starting point."""
        step = self._job.resume_step
        self._job.discard_later_checkpoints()
        if state is not None:
            self._resume(step, state)
        elif self._validate_every:
            self._report_progress(0, "Checking the starting point on the validation split")
            self._plateau = self._plateau.after(validate(self._job, self._learner.model, 0))
        self._job.rollout_runner.take_metrics()  # What came before is no part of the next step.
        self._report_progress(step)

    def take_groups(self, step: int) -> list[Group] | None:
        batch = self._samplers.take(step, self._graph) if self._samplers else None
        self._sampler_metrics = batch.metrics if batch else {}
        return self._world.gather(batch.groups if batch else None)[0]

    def record_episodes(
        self, step: int, groups: list[Group], advantages: list[list[Advantage | None]]
    ) -> None:
        played = [
            _with_advantage(episode, index, advantage)
            for index, group in enumerate(groups)
            for episode, advantage in zip(group, advantages[index], strict=True)
        ]
        unscored = sum(each.advantage is None for each in played)
        self._reporter.episodes("train", "training", step, played)
        self._reporter.metrics(step, self._job.rollout_runner.take_metrics() | self._sampler_metrics)
        if abandoned := next(filter(None, self._world.gather(self._watch.abandoned)), None):
            self._watch.abandoned = abandoned
            # The step is dropped whole, so the checkpoint is that of the one before.
            self._reporter.metrics(step, {"episodes/unscored": float(unscored)})
            self._watch.require_server()
        has_calls = any(each.advantage is not None and each.episode.own_turns for each in played)
        self._unscored_steps = 0 if has_calls else self._unscored_steps + 1
        if self._unscored_steps >= min(MAX_UNSCORED_STEPS, self._steps):
            self.failure = (
                f"No episode was scored in {self._unscored_steps} steps in a row. {played[0].episode.error}"
            )

    def record_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._reporter.metrics(step, metrics)
        self._report_progress(step)
        shown = ", ".join(
            f"{name} {metrics[name]:.3f}" for name in ("reward", "kl", "loss") if name in metrics
        )
        logger.info(
            "Step %d of %d in %.1f s: %s", step, self._steps, metrics["step_time"], shown or "unscored"
        )

    def validate(self, step: int) -> None:
        if self._world.is_main_process and self.failure is None and not self._watch.stop_requested.is_set():
            self._validate(step)

    def should_stop(self) -> bool:
        # Gathered, so that every rank stops at the same step.
        if is_asked := any(self._world.gather(self._watch.stop_requested.is_set())):
            self._watch.stop_requested.set()
        return is_asked or self.failure is not None or self.has_converged()

    def has_converged(self) -> bool:
        """Whether validation has stopped improving. Every rank must call this."""
        settings = self._job.spec.evaluation
        if settings.patience is None:
            return False
        cases = len(self._job.rollout_runner.task.validation[: settings.validation_episodes])
        return any(self._world.gather(self._plateau.is_over(settings.patience, cases)))

    def save_checkpoint(self, step: int) -> None:
        self._learner.save_checkpoint()
        if not self._world.is_main_process:
            return
        folder = checkpoints.path_for_step(self._job.folder, step)
        if not (checkpoints.has_only_weights(folder) or checkpoints.is_complete(folder)):
            is_checked = self._validated_step == step
            state = _ResumeState(
                best=self._best.choice,
                is_checked=is_checked,
                cases=_cases_hash(self._job),
                plateau=self._plateau,
            )
            if self._job.spec.rollouts.credit == "state":
                self._graph.save(checkpoints.resume_folder(folder) / _GRAPH_FILE)
            (checkpoints.resume_folder(folder) / _STATE_FILE).write_text(state.model_dump_json())
            self._best.copy_to(checkpoints.resume_folder(folder))
            if self._samplers:
                self._samplers.save(step, checkpoints.resume_folder(folder))
            self._reporter.flush()  # A resume will not write these steps' events again.
            checkpoints.mark_complete(folder)
        self._reporter.checkpoint(folder, step)

    def _resume(self, step: int, state: _ResumeState) -> None:
        folder = checkpoints.path_for_step(self._job.folder, step)
        logger.info("Resuming from step %d", step)
        self._reporter.checkpoint(folder, step)
        self._reporter.provenance({"resumed_from_step": step})
        self._best.restore(state.best, checkpoints.resume_folder(folder))
        self._plateau = state.plateau
        if self._samplers:
            self._samplers.restore(step, checkpoints.resume_folder(folder))
        if not state.is_checked:
            self._validate(step)

    def _validate(self, step: int) -> None:
        is_last = step == self._steps
        is_due = self._validate_every and (is_last or step % self._validate_every == 0)
        score = validate(self._job, self._learner.model, step) if is_due else None
        self._best.consider(step, score, is_last)
        self._plateau = self._plateau.after(score)
        self._validated_step = step

    def _report_progress(self, step: int, detail: str | None = None) -> None:
        most = "at most " if self._job.spec.evaluation.patience else ""
        self._reporter.progress(
            "training", detail or f"Step {step} of {most}{self._steps}", step, self._steps
        )


def _load_resume_state(job: Job, checkpoint: Path) -> _ResumeState:
    state = _ResumeState.model_validate_json(
        (checkpoints.resume_folder(checkpoint) / _STATE_FILE).read_bytes()
    )
    task = job.rollout_runner.task
    # Held-out cases that were added at the end change neither the training nor the choice of checkpoint.
    if state.cases not in hashes_as_extended([*job.train_scenarios, *task.validation], task.held_out):
        raise CasesChanged(job.resume_step)
    return state


def _cases_hash(job: Job) -> str:
    task = job.rollout_runner.task
    return scenarios_hash([*job.train_scenarios, *task.validation, *task.held_out])


def _with_advantage(episode: Episode, group: int, advantage: Advantage | None) -> PlayedEpisode:
    """The episode as it is stored. Turns show an advantage only where each has its own."""
    if advantage is not None and advantage.returns is not None:
        for turn, value, weight in zip(episode.own_turns, advantage.returns, advantage.turns, strict=True):
            turn.discounted_reward, turn.advantage = value, weight
        for turn, reason in zip(episode.own_turns, advantage.reasons or (), strict=False):
            turn.credit_reason = reason
    return PlayedEpisode(episode=episode, group=group, advantage=advantage and advantage.episode)
