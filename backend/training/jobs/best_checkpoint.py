"""The checkpoint `trained`: the weights that have done best on the validation split so far."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from rollboard.backend.core import files
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.models.adapters import save_weights
from rollboard.backend.training.models.loading import LoadedModel

Score = tuple[float, float]  # Success rate, then mean reward.


class Choice(BaseModel):
    step: int
    score: Score | None  # None for the last step, taken for want of a check.


class Best:
    def __init__(self, job: Job, model: LoadedModel) -> None:
        self._job, self._model = job, model
        self._folder = job.folder.checkpoints / "trained"
        self.choice: Choice | None = None

    def consider(self, step: int, score: Score | None, is_last: bool) -> None:
        so_far = self.choice.score if self.choice else None
        if (score is not None and (so_far is None or score >= so_far)) or (is_last and so_far is None):
            save_weights(self._model, self._folder)
            self._take(Choice(step=step, score=score))

    def copy_to(self, folder: Path) -> None:
        """A later step may replace `trained`, and then be undone by a resume."""
        if self.choice is not None:
            shutil.copytree(self._folder, folder / "best", copy_function=files.link_or_copy)

    def restore(self, choice: Choice | None, folder: Path) -> None:
        if choice is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            shutil.copytree(folder / "best", self._folder, copy_function=files.link_or_copy)
            self._take(choice)

    def _take(self, choice: Choice) -> None:
        self.choice = choice
        chosen_by = "last step" if choice.score is None else "validation"
        self._job.reporter.checkpoint(self._folder, choice.step)
        self._job.reporter.provenance({"trained_step": choice.step, "trained_chosen_by": chosen_by})
