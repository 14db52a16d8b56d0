"""Trying a task out with its own code: its preflight, some moves, or its judge. `probe` calls it."""

from contextlib import closing
from functools import cache, partial

from rollboard.backend.core.episodes import Episode, Reply, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.policy import FunctionPolicy, Request
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.judging.measuring import measure_judge
from rollboard.backend.rollouts.judging.reward import JudgeGrader
from rollboard.backend.rollouts.preflight.own_tasks import check_task
from rollboard.backend.rollouts.runner import (
    EnvRolloutRunner,
    RolloutRunner,
    next_request,
    play_reply,
    start_episode,
)
from rollboard.backend.rollouts.sessions.pool import Batch
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import TrialOrder
from rollboard.backend.schemas.inspector import BY_HAND, Trial
from rollboard.backend.schemas.judging import JudgeReport
from rollboard.backend.training.jobs.forks import load_player
from rollboard.backend.training.jobs.judges import build_judge
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner, open_unjudged_runner

_MEASURING_SECONDS = 420.0  # Well within a probe's limit, since a batch that has begun is finished.


def check(order: TrialOrder) -> Preflight:
    with open_rollout_runner(order, _silent(order)) as runner:
        return check_task(runner, order.spec.endpoint_check_seconds, order.preflight)


def measure(order: TrialOrder) -> JudgeReport:
    spec = order.spec
    with open_unjudged_runner(order, _silent(order)) as runner:
        grader = JudgeGrader(runner.task, build_judge(spec), shows_reference=spec.dataset.grader == "judge")
        return measure_judge(runner, grader, order.cases, _MEASURING_SECONDS)


def play(order: TrialOrder) -> Trial:
    """Reset one case and play the moves. The episode is graded if it has ended."""
    with open_rollout_runner(order, _silent(order)) as runner:
        task = runner.task
        episode = Episode(scenario=_find_case(task, order))
        if not isinstance(runner, EnvRolloutRunner):
            return _play_agent(runner, order, episode.scenario)
        player = cache(partial(load_player, order.spec, Home(order.home), task))
        with closing(RetryingEnv(task, Batch(runner.pool))) as env:
            start_episode(env, episode)
            for played, move in enumerate(order.moves):
                if episode.stop_reason is not None and episode.error is None:
                    raise BadInput(f"The episode ended after {played} of the {len(order.moves)} moves.")
                if episode.error is None and (request := next_request(task, episode)):
                    policy = player(move.policy, move.model) if move.policy else None
                    (reply,) = policy.reply([request]) if policy else [Reply(text=move.reply or "")]
                    play_reply(task, env, episode, request, reply, move.policy or BY_HAND)
        if episode.stop_reason is not None:
            grade_all(task, [episode])
            return Trial(episode=episode)
        request = next_request(task, episode)
        return Trial(episode=episode, messages=request.messages if request else [])


def _play_agent(runner: RolloutRunner, order: TrialOrder, scenario: Scenario) -> Trial:
    """An agent program runs to its end, so the last move answers all its further calls."""
    player = cache(partial(load_player, order.spec, Home(order.home), runner.task))

    def answer(request: Request) -> str:
        if not order.moves:
            return ""
        move = order.moves[min(request.turn, len(order.moves) - 1)]
        if move.policy is None:
            return move.reply or ""
        (reply,) = player(move.policy, move.model).reply([request])
        if not isinstance(reply, Reply):
            raise BadInput(reply.cause)
        return reply.text

    (episode,) = runner.play(FunctionPolicy(answer), [scenario])
    if order.moves or not episode.turns:
        for number, turn in enumerate(episode.turns):
            turn.player = order.moves[min(number, len(order.moves) - 1)].policy or BY_HAND
        return Trial(episode=episode)
    start = Episode(scenario=scenario, first_observation=episode.first_observation)
    return Trial(episode=start, messages=episode.turns[0].prompt)


def _find_case(task: Task, order: TrialOrder) -> Scenario:
    cases = [*task.train, *task.validation, *task.held_out]
    if not cases:
        raise BadInput(f"task: {task.name} has no cases.")
    case = next((each for each in cases if order.seed in (None, each.seed)), None)
    if case is None and (cases[0].reference or "prompt" in cases[0].reset_arguments):
        seeds = ", ".join(str(each.seed) for each in cases[:5])
        raise BadInput(f"--seed: {task.name} has no case {order.seed}. Its first are {seeds}.")
    case = case or cases[0].model_copy(update={"seed": order.seed})
    return case if order.reset is None else case.model_copy(update={"reset_arguments": order.reset})


def _silent(order: TrialOrder) -> Reporter:
    return Reporter(RunFolder(order.home), order.attempt, is_silent=True)
