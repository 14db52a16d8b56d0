"""Playing a warm start's teacher on training scenarios: random legal actions, the expert or a function."""

import math
import random

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, Turn
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import FunctionPolicy, Policy
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.plugins.loading import load_policy
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.policies.scripted import get_random_reply, scripted_policy
from rollboard.backend.rollouts.runner import RolloutRunner

MAX_FAILED_EPISODES = 64  # In a row, before a user's function is given up on.


def demonstrations(
    rollout_runner: RolloutRunner, spec: RunSpec, home: Home, wanted: int, seed: int
) -> list[Turn]:
    """Play the teacher, and return up to `wanted` turns to imitate. Raises RollboardError if it gave none."""
    rng, train, is_random = random.Random(seed), rollout_runner.task.train, spec.warm_start.source == "random"
    rollouts = spec.grpo.group_size if is_random else 1  # Any other teacher would only repeat itself.
    teacher = _teacher(rollout_runner.task, spec, home, derive_seed(seed, "teacher"))
    # A function may solve only some cases, so one unlucky draw must not end the run.
    patience = MAX_FAILED_EPISODES if spec.warm_start.kind == "function" else 1
    failed: list[Episode] = []
    while len(failed) < patience:
        scenarios = rng.sample(train, min(len(train), math.ceil(wanted / rollouts)))
        episodes = rollout_runner.play(teacher, [each for each in scenarios for _ in range(rollouts)])
        rollout_runner.watch.require_server()
        if turns := [turn for each in episodes if _is_usable(each, spec) for turn in each.accepted_turns]:
            return turns if len(turns) <= wanted else rng.sample(turns, wanted)
        failed += episodes
    raise RollboardError(_explain_failure(failed, spec))


def _teacher(task: Task, spec: RunSpec, home: Home, seed: int) -> Policy:
    if spec.warm_start.kind == "function":
        return load_policy(home, spec.warm_start.source, spec)
    if spec.warm_start.source == "expert":
        return scripted_policy("expert", task, seed)
    rng = random.Random(seed)
    return FunctionPolicy(lambda request: get_random_reply(task)(request.observation, rng))


def _is_usable(episode: Episode, spec: RunSpec) -> bool:
    """An accepted random move shows the format, whatever became of its episode. Others must have worked."""
    if spec.warm_start.source == "random":
        return True
    if spec.warm_start.kind == "function" and episode.outcome == "unscored":
        return False  # Unlike the expert's, its moves are not known to be good.
    return episode.success is not False


def _explain_failure(failed: list[Episode], spec: RunSpec) -> str:
    cause = failed[0].error or failed[0].turns[-1].invalid_reason
    if spec.warm_start.kind == "function":
        return (
            f"warm_start.source: {spec.warm_start.source} solved none of {len(failed)} training episodes, "
            f"so there is nothing to learn from. {cause or ''}"
        ).strip()
    advice = "List legal ones in definition.actions, or set" if spec.definition else "Set"
    return (
        "The warm start has no accepted action to learn from. "
        f"{cause or 'The expert solved none of its episodes.'} {advice} warm_start.source to none."
    )
