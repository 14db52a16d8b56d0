"""Computing a finished episode's reward, success and columns.

The reward is the sum of `episode.rewards`: one named term for each of the task's reward functions, and any
that an agent program or a batch grader gave first. Grading is all or nothing. If a function raises or returns
an unusable number, the episode is left unscored with no terms at all, so a broken grader never passes for a
low reward. Success comes only from the task's own rule, never from `done` or the reward.
"""

import logging
from collections.abc import Callable, Sequence

from rollboard.backend.core.episodes import FALLBACK, Episode
from rollboard.backend.core.external_values import MAX_REWARD
from rollboard.backend.envs.task import Task, Ungradable

logger = logging.getLogger(__name__)


def grade_all(task: Task, episodes: Sequence[Episode], step: int = 0) -> None:
    """Grade a batch in place: first with the task's batch grader, if any, then each episode with `grade`.

    `step` is the training step. Call this on the job's main thread, where graders may use signals.
    """
    if task.grade_batch is not None and (playable := [each for each in episodes if each.error is None]):
        task.grade_batch(playable, step)
    for episode in episodes:
        grade(task, episode)


def grade(task: Task, episode: Episode) -> None:
    """Fill in the episode's rewards, success and columns, or leave it unscored if a grader fails.

    The rewards add to what an agent or a batch grader has given. An unscored episode is skipped. One that is
    a single move from a stored state gets only rewards, from `task.move_rewards` if there are any.
    """
    if episode.outcome == "unscored":
        return
    try:
        _grade(task, episode)
    except Ungradable as error:
        episode.mark_unscored("grader_error", str(error))
    except Exception as error:
        logger.exception("Grading failed on %s, seed %d", episode.scenario.name, episode.scenario.seed)
        episode.mark_unscored("grader_error", f"Grading failed: {type(error).__name__}: {error}")


def _grade(task: Task, episode: Episode) -> None:
    is_one_move = episode.scenario.state_hash is not None
    functions = task.move_rewards if is_one_move and task.move_rewards else task.rewards
    episode.rewards = {**episode.rewards, **{name: float(each(episode)) for name, each in functions.items()}}
    if not all(abs(value) <= MAX_REWARD for value in episode.rewards.values()):  # NaN fails this too.
        raise Ungradable(f"A reward is not a number within ±{MAX_REWARD:g}: {episode.rewards}.")
    episode.step_reward_weight = episode.step_reward_weight or task.step_reward_weight
    if is_one_move:  # The script played the rest, so neither success nor the counts are the policy's.
        return
    if task.success is not None:
        episode.success = _judge_success(task.success, episode)
    episode.columns = {
        **episode.columns,
        "turns": float(sum(turn.player != FALLBACK for turn in episode.turns)),
        **{name: float(value) for name, value in task.columns(episode).items()},
    }


def _judge_success(judge: Callable[[Episode], bool | None], episode: Episode) -> bool | None:
    """Return the task's verdict, counting an invalid action as a failure.

    If the server reports no success at all the verdict stays None: failures alone would read as 0%.
    """
    if episode.stop_reason != "invalid_action":
        return None if (verdict := judge(episode)) is None else bool(verdict)
    try:
        return None if judge(episode) is None else False
    except Exception:  # noqa: BLE001 - a judge may count on a move having been made.
        return False
