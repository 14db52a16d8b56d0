"""Forking a stored episode, or rerunning stored ones, on their live environment. `probe` calls it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rollboard.backend.config.spec import SCRIPTED_POLICIES, RunSpec
from rollboard.backend.core.episodes import SCRIPT, Episode
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import FunctionPolicy, Policy
from rollboard.backend.envs.environment import EnvironmentFailure, InvalidAction
from rollboard.backend.envs.plugins.loading import load_policy
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.policies.server import ServerPolicy, is_server
from rollboard.backend.rollouts.preflight.checks import find_obstacles, run_preflight
from rollboard.backend.rollouts.replay import open_replay_env, replay_episode
from rollboard.backend.rollouts.runner import EnvRolloutRunner, bundled_runner, next_request, play_reply
from rollboard.backend.rollouts.sessions.access import build_pool, secret_from_variable
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.events import ReplayOrder
from rollboard.backend.schemas.inspector import BY_HAND
from rollboard.backend.schemas.replay import ForkRequest, Rerun
from rollboard.backend.training.jobs.judges import add_judge
from rollboard.backend.training.jobs.tasks import load_task, load_url_task

_SLOT_WAIT_SECONDS = 60.0
_MAX_FAILURES_IN_A_ROW = 3


def play_branch(order: ReplayOrder) -> object:
    """Play the order and return JSON: the new episode for a fork, else a `Rerun` for each episode.

    Raises BadInput if it cannot be played, as when a fork's environment does not repeat the stored turns.
    """
    with open_runner(order, load_task(order.spec, Home(order.home))) as rollout_runner:
        if order.fork is None:
            return [each.model_dump() for each in _rerun(rollout_runner, order)]
        return _fork(rollout_runner, order, order.fork).model_dump(mode="json")


@contextmanager
def open_runner(order: ReplayOrder, task: Task) -> Iterator[EnvRolloutRunner]:
    """Yield a runner on the environment that the order's episodes were played in."""
    spec, home = order.spec, Home(order.home)
    starts_anew = order.fork and order.fork.turn == 1 and "episodes" in task.modes
    if spec.rollouts.mode == "agent" and not starts_anew:
        first_turn = " Fork it at turn 1 to answer the question anew." if "episodes" in task.modes else ""
        raise BadInput(
            f"An agent program played this, so there is no environment to replay it on.{first_turn}"
        )
    if spec.server is None:
        with bundled_runner(task, spec.endpoint_timeout_seconds) as rollout_runner:
            yield rollout_runner
        return
    preflight = order.preflight
    if preflight is None or not preflight.ok or order.has_moved:
        preflight = run_preflight(spec, home)
    if not preflight.ok:
        raise BadInput(find_obstacles(preflight, spec))
    pool = replace(
        build_pool(spec, home, preflight, OutageWatch()), retries=1, slot_wait_seconds=_SLOT_WAIT_SECONDS
    )
    if spec.definition:
        task = load_url_task(spec, home, preflight)
    yield EnvRolloutRunner(task, pool)


def _rerun(rollout_runner: EnvRolloutRunner, order: ReplayOrder) -> Iterator[Rerun]:
    """Replay each episode's actions, and yield whether the environment answered as it did before."""
    failures: list[str] = []
    for number, stored in order.episodes.items():
        if stored.first_observation is None:
            yield Rerun(episode=number, result="unchecked", cause="The stored episode never began.")
        elif len(failures) >= _MAX_FAILURES_IN_A_ROW:
            yield Rerun(episode=number, result="unchecked", cause=f"Not tried, after: {failures[-1]}")
        else:
            try:
                with open_replay_env(rollout_runner, stored) as env:
                    difference = replay_episode(rollout_runner.task, env, stored, len(stored.turns))
            except EnvironmentFailure as failure:
                failures.append(str(failure))
                yield Rerun(episode=number, result="unchecked", cause=str(failure))
            else:
                failures.clear()
                if difference and order.preflight and order.preflight.replayable is False:
                    detail = formatting.describe_difference(difference)
                    cause = f"This server did not repeat itself then either. {detail}"
                    yield Rerun(episode=number, result="unchecked", cause=cause)
                    continue
                yield Rerun(episode=number, result="changed" if difference else "same", difference=difference)


def _fork(rollout_runner: EnvRolloutRunner, order: ReplayOrder, request: ForkRequest) -> Episode:
    """Replay the turns before `request.turn`, then play the given replies, then let the policy finish."""
    task, (parent,) = rollout_runner.task, order.episodes.values()
    if parent.first_observation is None:
        raise BadInput("This episode never began, so it has no state to go on from.")
    _require_valid_actions(task, request.replies)
    # Loaded first, so that no session idles meanwhile.
    policy = (
        None
        if request.policy is None
        else load_player(order.spec, Home(order.home), task, request.policy, order.model)
    )
    branch = _copy_first_turns(parent, request.turn - 1, order)
    token_limit = order.spec.rollouts.max_trajectory_tokens

    def play_turn(env: RetryingEnv, turn_policy: Policy, player: str | None) -> None:
        if branch.stop_reason is None and (
            asked := next_request(task, branch, max_trajectory_tokens=token_limit)
        ):
            (reply,) = turn_policy.reply([asked])
            play_reply(task, env, branch, asked, reply, player)

    with open_replay_env(rollout_runner, parent) as env:
        try:
            difference = replay_episode(task, env, parent, request.turn - 1)
        except EnvironmentFailure as failure:
            raise BadInput(f"The episode could not be replayed. {failure}") from None
        if difference is not None:
            raise BadInput(
                f"The environment does not repeat this episode. {formatting.describe_difference(difference)}"
            )
        for played, text in enumerate(request.replies):
            if branch.stop_reason is not None and branch.error is None:
                raise BadInput(f"replies: the episode ended after {played} of the {len(request.replies)}.")
            play_turn(env, FunctionPolicy(lambda _: text), BY_HAND)  # noqa: B023
        while policy is not None and branch.stop_reason is None:
            play_turn(env, policy, request.policy)
    grade_all(add_judge(task, order.spec), [branch])
    if branch.error is not None:
        raise BadInput(f"The fork could not be played, and nothing was stored. {branch.error}")
    if branch.stop_reason is None:
        branch.success = None  # It is still open.
    return branch


def _require_valid_actions(task: Task, replies: list[str]) -> None:
    for text in replies:
        try:
            task.read_action(text)
        except InvalidAction as error:
            raise BadInput(
                f"replies: this would be an invalid action, so it was not played. {error}"
            ) from None


def _copy_first_turns(parent: Episode, turns: int, order: ReplayOrder) -> Episode:
    """Return a new episode with the parent's first `turns` turns, without their advantages.

    A stored state becomes a complete episode, in which the script's turns count like any others.
    """
    players = {None: order.parent_policy, SCRIPT: order.spec.rollouts.state_source}
    no_advantages = {"discounted_reward": None, "advantage": None, "credit_reason": None}
    return Episode(
        scenario=parent.scenario.model_copy(update={"prefix": [], "state_hash": None}),
        first_observation=parent.first_observation,
        turns=[
            turn.model_copy(update={"player": players.get(turn.player, turn.player), **no_advantages})
            for turn in parent.turns[:turns]
        ],
    )


def load_player(spec: RunSpec, home: Home, task: Task, name: str, model: str | None) -> Policy:
    """Load a policy for play outside the queue. `model` is where it is found, if it is a model."""
    if model is not None:
        from rollboard.backend.training.jobs.models import policy_on_cpu

        return policy_on_cpu(model, spec, task)
    if name in SCRIPTED_POLICIES:
        return scripted_policy(name, task, spec.seed)
    if not is_server(name):
        return load_policy(home, name, spec)
    # The run's key goes only to a server that the run itself named.
    variable = spec.evaluation.api_key_variable if name in spec.evaluation.policies else None
    return ServerPolicy(name, secret_from_variable("evaluation.api_key_variable", variable), spec.sampling)
