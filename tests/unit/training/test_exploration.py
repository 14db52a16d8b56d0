"""Exploration tries what is new, and walks to where something is."""

from rollboard.backend.config.building import build_spec
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.registry import get_presets, resolve_task
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import bundled_runner
from rollboard.backend.training.credit.exploration import Explorer, exploration_rates
from rollboard.backend.training.credit.graph import StateGraph, trace


def hard_mazes():
    values = {"task": "maze-steps", "rollouts": {"scenarios": ["hard"], "prompt": "history"}}
    return resolve_task(build_spec(values, get_presets("maze-steps")))


def test_one_rollout_never_explores_and_one_always_does():
    assert exploration_rates(0.75, 4) == [0, 1 / 3, 2 / 3, 1]
    assert exploration_rates(0.99, 2) == exploration_rates(0.01, 2) == [0, 1]
    assert exploration_rates(0, 3) == [0, 0, 0]


def test_the_rollouts_of_a_group_try_different_actions():
    task = hard_mazes()
    with bundled_runner(task) as runner:
        policy = FunctionPolicy(Explorer(task, StateGraph(), [1], seed=0).reply)
        group = runner.play(policy, [task.train[0]] * 4)
    assert {each.turns[0].reply.text for each in group} == {"up", "down", "left", "right"}


def test_it_finds_a_distant_reward_that_random_play_does_not():
    task, graph, explored = hard_mazes(), StateGraph(), []
    cases = [task.train[0]] * 4
    with bundled_runner(task) as runner:
        for step in range(40):
            group = runner.play(FunctionPolicy(Explorer(task, graph, [1], step).reply), cases)
            graph.add(trace(task, group))
            explored += group
        at_random = runner.play(scripted_policy("random", task, 0), cases * 40)
    assert any(each.success for each in explored)
    assert not any(each.success for each in at_random)
