"""The `maze-steps` task."""

from dataclasses import replace

import pytest

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.registry import count_overlap
from rollboard.backend.envs.tasks.maze.grids import get_maze
from rollboard.backend.envs.tasks.maze.task import MAZE
from rollboard.backend.envs.tasks.maze_steps.task import MAZE_STEPS
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import bundled_runner


def maze_of(scenario):
    return get_maze(scenario.name, scenario.seed)


def test_it_has_the_mazes_of_maze_and_enough_easy_ones_that_no_split_shares():
    for split in ("train", "validation", "held_out"):
        assert {each.key for each in getattr(MAZE, split)} <= {
            each.key for each in getattr(MAZE_STEPS, split)
        }
    assert len({maze_of(each) for each in MAZE_STEPS.held_out if each.name == "easy"}) == 160
    by_walls = replace(
        MAZE_STEPS, identity=lambda each: "".join(maze_of(each).grid).replace("S", ".").replace("G", ".")
    )
    assert count_overlap(by_walls) == 0


def test_the_expert_walks_the_shortest_path_and_is_paid_only_at_the_goal():
    with bundled_runner(MAZE_STEPS) as runner:
        episodes = runner.play(scripted_policy("expert", MAZE_STEPS, 0), MAZE_STEPS.validation[:18])
    for each in episodes:
        moves = len(maze_of(each.scenario).shortest_path())
        assert [turn.reward for turn in each.turns] == [0] * (moves - 1) + [1]
        assert (each.success, each.reward) == (True, 1)


@pytest.mark.parametrize(("reply", "stop", "reward"), [("Up.", "done", 0), ("up up", "invalid_action", -1)])
def test_a_wall_or_a_bad_reply_ends_it(reply, stop, reward):
    case = next(each for each in MAZE_STEPS.train if maze_of(each).walk("U")[1])
    with bundled_runner(MAZE_STEPS) as runner:
        (episode,) = runner.play(FunctionPolicy(lambda _: reply), [case])
    assert (len(episode.turns), episode.stop_reason, episode.reward, episode.success) == (
        1,
        stop,
        reward,
        False,
    )
