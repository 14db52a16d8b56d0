"""Checking the model between steps, on the validation split."""

import logging
from collections.abc import Sequence
from statistics import fmean

from rollboard.backend.core.episodes import Episode, Scenario, success_rate
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.jobs.best_checkpoint import Score
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.models import greedy_policy
from rollboard.backend.training.models.loading import LoadedModel

logger = logging.getLogger(__name__)

MIN_VALIDATED_SHARE = 0.8


def validate(job: Job, model: LoadedModel, step: int) -> Score | None:
    """A check with many unscored cases cannot be ranked."""
    task, settings = job.arena.task, job.spec.evaluation
    if settings.held_out_curve:
        _check(job, model, step, "held_out", task.held_out[: settings.episodes])
    episodes, score = _check(job, model, step, "eval", task.validation[: settings.validation_episodes])
    job.reporter.episodes("validation", "training", step, [PlayedEpisode(episode=each) for each in episodes])
    scored = sum(each.reward is not None for each in episodes)
    return score if scored >= MIN_VALIDATED_SHARE * len(episodes) else None


def _check(
    job: Job, model: LoadedModel, step: int, name: str, cases: Sequence[Scenario]
) -> tuple[list[Episode], Score | None]:
    episodes = job.arena.play(greedy_policy(job, model), cases)
    rewards = [each.reward for each in episodes if each.reward is not None]
    if not rewards:
        return episodes, None
    reward, success = fmean(rewards), success_rate(each.success for each in episodes)
    rate = {} if success is None else {f"{name}_success_rate": success}
    job.reporter.metrics(step, {f"{name}_reward": reward, **rate})
    logger.info("Step %d, %s: reward %.3f, success %s", step, name, reward, formatting.percent(success))
    return episodes, (success or 0.0, reward)
