"""From graded episodes to the weight of each model call."""

import copy

import pytest

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.training.advantages import (
    compute_advantages,
    discounted_returns,
    turn_rewards,
    weighted_calls,
)


def episode_paying(*rewards, parts=None, weight=1):
    turns = [
        Turn(prompt=[], reply=Reply(text="", prompt_ids=[1], token_ids=[place]), reward=reward)
        for place, reward in enumerate(rewards)
    ]
    return Episode(
        scenario=Scenario(name="any", seed=0),
        turns=turns,
        rewards=parts or {"agent": sum(rewards)},
        step_reward_weight=weight,
    )


def weights(groups, *options):
    return [call.advantage for call in weighted_calls(groups, compute_advantages(groups, *options))]


def test_every_call_of_an_episode_trains_with_the_episodes_advantage():
    groups = [[episode_paying(0, 1), episode_paying(0)], [episode_paying(4), episode_paying(0)]]
    calls = weighted_calls(groups, compute_advantages(groups, "none"))
    assert [(call.reply.token_ids, call.advantage, call.group) for call in calls] == [
        ([0], 0.5, 0),
        ([1], 0.5, 0),
        ([0], -0.5, 0),
        ([0], 2, 1),
        ([0], -2, 1),
    ]


@pytest.mark.parametrize("discount", [None, 0.9])
def test_an_unscored_episode_gets_no_weight_and_moves_no_other(discount):
    scored, dropped = [episode_paying(0, 1), episode_paying(0)], episode_paying(9, 9)
    dropped.mark_unscored("environment_error", "dropped")
    assert compute_advantages([[dropped, *scored]], "batch", discount)[0][0] is None
    assert weights([[dropped, *scored]], "batch", discount) == weights([scored], "batch", discount)


def test_computing_advantages_leaves_the_episodes_as_they_were():
    groups = [[episode_paying(0, 0, 1), episode_paying(0)]]
    before = copy.deepcopy(groups)
    assert any(weights(groups, "group", 0.9))
    assert groups == before


def test_rewards_are_discounted_backwards_once():
    assert discounted_returns([0, 0, 1], 0.9) == pytest.approx([0.81, 0.9, 1])
    assert discounted_returns([1, 0, 2], 0.5) == [1.5, 1, 2]


def test_only_payments_that_the_task_passes_on_stay_with_their_turns():
    assert turn_rewards(episode_paying(1, 2, 3, parts={"environment": 6, "bonus": 4})) == [1, 2, 7]
    assert turn_rewards(episode_paying(1, 2, 3, parts={"progress": 6}, weight=0)) == [0, 0, 6]


@pytest.mark.parametrize(("weight", "expected"), [(0, [[0, 1], [0, 1]]), (2, [[2, 1], [0, 7]])])
def test_a_url_task_says_how_much_the_servers_payments_count(weight, expected):
    definition = {"reward_weight": weight, "success": "true", "success_bonus": 1}
    task = resolve_task(resolve_spec({"task": "http://127.0.0.1:1", "definition": definition}))
    group = [episode_paying(*paid, weight=0) for paid in ([1, 0], [0, 3])]
    for episode in group:
        episode.rewards = {}
        grade(task, episode)
    assert list(map(turn_rewards, group)) == expected
    assert any(weights([group], "group", 0.9)) == bool(weight)


def test_each_call_trains_on_its_discounted_return():
    groups = [[episode_paying(0, 0, 1), episode_paying(0)]]
    assert compute_advantages(groups, "none", 0.9)[0][0].returns == pytest.approx([0.81, 0.9, 1])
    assert weights(groups, "none", 0.9) == pytest.approx([0.405, 0.45, 0.5, -0.405])


def test_equal_episodes_teach_nothing_and_a_discount_of_one_changes_nothing():
    assert weights([[episode_paying(0, 0, 1), episode_paying(0, 0, 1)]], "group", 0.9) == [0] * 6
    groups = [[episode_paying(0, 0, 1), episode_paying(3), episode_paying(0, 0)]]
    assert weights(groups, "group", 1) == pytest.approx(weights(groups, "group"))
