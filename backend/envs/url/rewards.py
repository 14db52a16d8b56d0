"""A URL task's reward functions and success rule, built from its definition."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from pydantic import JsonValue

from rollboard.backend.config.definition import Bonus, TaskDefinition
from rollboard.backend.config.templates import InvalidTemplate, compile_rule, render
from rollboard.backend.core.episodes import Episode, JsonObject
from rollboard.backend.envs.task import Rewards, Ungradable
from rollboard.backend.schemas.endpoints import RewardHabits

Reward = Callable[[Episode], float]
_DECLARED_PROFILES = {
    "unpaid": RewardHabits(pays=True, pays_at_end=False, pays_each_step=False),
    "failed": RewardHabits(pays=False, pays_at_end=True, pays_each_step=True),
}


def build_rewards(
    definition: TaskDefinition,
    profile: RewardHabits,
    success: Callable[[Episode], bool] | None = None,
    extras: Rewards | None = None,
) -> dict[str, Reward]:
    """Return the reward functions that the definition asks for, by name.

    A part that is switched off is left out, so that it draws no flat curve. The reward profile says when the
    server normally sends a reward; `definition.null_rewards` can override it.
    """
    parts: dict[str, Reward] = {}
    profile = _DECLARED_PROFILES.get(definition.null_rewards, profile)
    if weight := definition.reward_weight:
        parts["environment"] = lambda episode: weight * _environment_return(profile, episode)
    if penalty := definition.invalid_penalty:
        parts["invalid action"] = lambda episode: -penalty if episode.outcome == "invalid" else 0.0
    if definition.turn_penalty:
        parts["turns"] = lambda episode: -definition.turn_penalty * len(episode.turns)
    if bonus := definition.success_bonus:
        solves = success or partial(is_success, definition.success)
        parts["success"] = lambda episode: bonus if solves(episode) else 0.0
    parts |= {each.name: partial(_bonus, each) for each in definition.bonuses}
    parts |= extras or {}
    if definition.clip_min is not None or definition.clip_max is not None:
        parts["clipping"] = partial(_clipping_adjustment, definition, list(parts.values()))
    return parts


def is_success(rule: str | None, episode: Episode) -> bool:
    """Evaluate the success rule on a finished episode. Raises Ungradable if it is missing or fails."""
    if rule is None:
        raise Ungradable("definition.success_bonus needs a condition in definition.success.")
    if episode.stop_reason == "invalid_action":
        return False
    received = _step_rewards(episode)
    variables = {
        "observation": episode.observation,
        "reward": episode.turns[-1].reward if episode.turns else None,
        "total_reward": sum(received) if received else None,
        "done": episode.stop_reason == "done",
        "turns": len(episode.turns),
    }
    try:
        return bool(render(compile_rule(rule), variables))
    except InvalidTemplate as problem:
        raise Ungradable(f"The success condition failed: {problem}.") from None


def _step_rewards(episode: Episode) -> list[float]:
    """Return the rewards that the server sent for steps. A reset's reward does not count."""
    return [turn.reward for turn in episode.turns if turn.reward is not None]


def _environment_return(profile: RewardHabits, episode: Episode) -> float:
    """Sum the server's rewards, or raise Ungradable if one that was due is missing.

    Null is not 0: a NaN from a failed grader arrives as null too.
    """
    received = _step_rewards(episode)
    if episode.stop_reason == "done":
        if not received or (profile.pays_at_end and episode.turns[-1].reward is None):
            raise Ungradable("The environment ended the episode and sent no reward.")
    elif not (received or profile.pays or episode.outcome == "invalid"):
        raise Ungradable("The environment sent no reward.")
    steps = episode.turns[:-1] if episode.stop_reason == "done" else episode.turns
    if profile.pays_each_step and any(turn.observation is not None and turn.reward is None for turn in steps):
        raise Ungradable(
            "The environment sent no reward for a step, though it usually does. "
            "If that is normal, set definition.null_rewards to unpaid."
        )
    return sum(received)


def _clipping_adjustment(definition: TaskDefinition, parts: list[Reward], episode: Episode) -> float:
    """Return what clipping adds, so that the parts still sum to the total."""
    total = clipped = sum(part(episode) for part in parts)
    if definition.clip_min is not None:
        clipped = max(clipped, definition.clip_min)
    if definition.clip_max is not None:
        clipped = min(clipped, definition.clip_max)
    return clipped - total


def _lookup_path(observation: JsonObject | None, path: str) -> list[JsonValue]:
    """Return the value at a dotted path in a list of one, or an empty list if there is none."""
    value: JsonValue = observation
    for key in path.split("."):
        if not isinstance(value, dict) or key not in value:
            return []
        value = value[key]
    return [value]


def _bonus(bonus: Bonus, episode: Episode) -> float:
    observations = [episode.first_observation, *(turn.observation for turn in episode.turns)]
    values = [value for each in observations for value in _lookup_path(each, bonus.field)]
    if not values and episode.outcome != "invalid":
        raise Ungradable(f"No observation has the field {bonus.field}, which a bonus names.")
    if bonus.when == "changes":
        return bonus.amount * sum(before != after for before, after in pairwise(values))
    numbers = [len(each) if isinstance(each, list | dict) else each for each in values if each is not None]
    sizes = [each for each in numbers if isinstance(each, int | float)]
    if len(sizes) < len(numbers):
        raise Ungradable(f"The field {bonus.field} is text, so it cannot be said that it {bonus.when}.")
    deltas = [(after - before) * (1 if bonus.when == "rises" else -1) for before, after in pairwise(sizes)]
    return bonus.amount * sum(delta if bonus.per_unit else 1 for delta in deltas if delta > 0)
