"""Giving finished episodes their rewards, success and columns: all of them, or none."""

import logging
from collections.abc import Callable, Sequence

from rollboard.backend.core.episodes import FALLBACK, Episode
from rollboard.backend.core.external_values import MAX_REWARD
from rollboard.backend.envs.task import Task, Ungradable

logger = logging.getLogger(__name__)


def grade_all(task: Task, episodes: Sequence[Episode], step: int = 0) -> None:
    """On the job's main thread, where graders may use signals."""
    if task.grade_batch is not None and (playable := [each for each in episodes if each.error is None]):
        task.grade_batch(playable, step)
    for episode in episodes:
        grade(task, episode)


def grade(task: Task, episode: Episode) -> None:
    """It adds to what an agent or a batch's graders have given."""
    if episode.outcome == "unscored":
        return
    try:
        _grade(task, episode)
    except Ungradable as error:
        episode.leave_unscored("grader_error", str(error))
    except Exception as error:
        logger.exception("Grading failed on %s, seed %d", episode.scenario.name, episode.scenario.seed)
        episode.leave_unscored("grader_error", f"Grading failed: {type(error).__name__}: {error}")


def _grade(task: Task, episode: Episode) -> None:
    is_one_move = episode.scenario.state_hash is not None
    functions = task.move_rewards if is_one_move and task.move_rewards else task.rewards
    episode.rewards = {**episode.rewards, **{name: float(each(episode)) for name, each in functions.items()}}
    if not all(abs(value) <= MAX_REWARD for value in episode.rewards.values()):  # NaN fails this too.
        raise Ungradable(f"A reward is not a number within ±{MAX_REWARD:g}: {episode.rewards}.")
    if is_one_move:  # The script played the rest, so neither success nor the counts are the policy's.
        return
    if task.success is not None:
        episode.success = _success(task.success, episode)
    episode.columns = {
        **episode.columns,
        "turns": float(sum(turn.player != FALLBACK for turn in episode.turns)),
        **{name: float(value) for name, value in task.columns(episode).items()},
    }


def _success(judge: Callable[[Episode], bool | None], episode: Episode) -> bool | None:
    """An invalid action fails, unless this server tells no success: failures alone would read as 0%."""
    if episode.stop_reason != "invalid_action":
        return None if (verdict := judge(episode)) is None else bool(verdict)
    try:
        return None if judge(episode) is None else False
    except Exception:  # noqa: BLE001 - a judge may count on a move having been made.
        return False
