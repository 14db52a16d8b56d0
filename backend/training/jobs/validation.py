"""Validating the model between steps, and keeping its best weights."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from rollboard.backend.core import files
from rollboard.backend.core.episodes import Episode, Scenario, success_rate
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.models import greedy_policy
from rollboard.backend.training.models.adapters import save_weights
from rollboard.backend.training.models.loading import LoadedModel

Score = tuple[float, float]  # Success rate, then mean reward.

logger = logging.getLogger(__name__)

MIN_VALIDATED_SHARE = 0.8
MIN_SOLVED_CASES = 32  # With fewer, solving them all may be luck.


class BestStep(BaseModel):
    step: int
    score: Score | None  # None for the last step, taken for want of a check.


class Plateau(BaseModel, frozen=True):
    """How many checks in a row have failed to beat the best before them.

    None counts until one has beaten the starting point: the run may still be looking for its first reward.
    """

    best: Score | None = None
    has_improved: bool = False
    checks: int = 0

    def after(self, score: Score | None) -> "Plateau":
        if score is None:
            return self
        if self.best is None or score > self.best:
            return Plateau(best=score, has_improved=self.best is not None)
        return self.model_copy(update={"checks": self.checks + self.has_improved})

    def is_over(self, patience: int, cases: int) -> bool:
        """Whether to stop. Once enough cases are all solved, one check without a gain settles it."""
        is_solved = self.best is not None and self.best[0] == 1 and cases >= MIN_SOLVED_CASES
        return self.checks >= (1 if is_solved else patience)


class BestCheckpoint:
    """The checkpoint `trained`: the weights that have done best on the validation split so far."""

    def __init__(self, job: Job, model: LoadedModel) -> None:
        self._job, self._model = job, model
        self._folder = job.folder.checkpoints / "trained"
        self.choice: BestStep | None = None

    def consider(self, step: int, score: Score | None, is_last: bool) -> None:
        """Save the current weights if they score at least as well, or are the last and none was scored."""
        so_far = self.choice.score if self.choice else None
        if (score is not None and (so_far is None or score >= so_far)) or (is_last and so_far is None):
            save_weights(self._model, self._folder)
            self._record(BestStep(step=step, score=score))

    def copy_to(self, folder: Path) -> None:
        """Copy `trained` into a checkpoint: a later step may replace it, and then be undone by a resume."""
        if self.choice is not None:
            shutil.copytree(self._folder, folder / "best", copy_function=files.link_or_copy)

    def restore(self, choice: BestStep | None, folder: Path) -> None:
        if choice is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            shutil.copytree(folder / "best", self._folder, copy_function=files.link_or_copy)
            self._record(choice)

    def _record(self, choice: BestStep) -> None:
        self.choice = choice
        chosen_by = "last step" if choice.score is None else "validation"
        self._job.reporter.checkpoint(self._folder, choice.step)
        self._job.reporter.provenance({"trained_step": choice.step, "trained_chosen_by": chosen_by})


def validate(job: Job, model: LoadedModel, step: int) -> Score | None:
    """Play the validation split greedily and record it. Returns None if too many cases were unscored."""
    task, settings = job.rollout_runner.task, job.spec.evaluation
    if settings.held_out_curve:
        _play_split(job, model, step, "held_out", task.held_out[: settings.episodes])
    episodes, score = _play_split(job, model, step, "eval", task.validation[: settings.validation_episodes])
    job.reporter.episodes("validation", "training", step, [PlayedEpisode(episode=each) for each in episodes])
    scored = sum(each.reward is not None for each in episodes)
    return score if scored >= MIN_VALIDATED_SHARE * len(episodes) else None


def _play_split(
    job: Job, model: LoadedModel, step: int, name: str, cases: Sequence[Scenario]
) -> tuple[list[Episode], Score | None]:
    episodes = job.rollout_runner.play(greedy_policy(job, model), cases)
    rewards = [each.reward for each in episodes if each.reward is not None]
    if not rewards:
        return episodes, None
    reward, success = fmean(rewards), success_rate(each.success for each in episodes)
    rate = {} if success is None else {f"{name}_success_rate": success}
    job.reporter.metrics(step, {f"{name}_reward": reward, **rate})
    logger.info("Step %d, %s: reward %.3f, success %s", step, name, reward, formatting.percent(success))
    return episodes, (success or 0.0, reward)
