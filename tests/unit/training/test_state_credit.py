"""Credit by state: an action is ranked against the others that were tried in the same state."""

import random
from statistics import fmean

import pytest

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.training.advantages import compute_state_advantages


def episode(*moves, reward):
    """Each move is a state and the action taken there. The reward comes at the end."""
    turns = [
        Turn(prompt=[{"role": "user", "content": state}], reply=Reply(text=action)) for state, action in moves
    ]
    return Episode(scenario=Scenario(name="any", seed=0), turns=turns, rewards={"end": reward})


def weights(group):
    return [each and each.turns for each in compute_state_advantages([group], "group")[0]]


def test_the_right_turns_of_a_failed_episode_are_credited_and_the_wrong_one_is_not():
    won = episode(("door", "open"), ("hall", "left"), reward=1)
    lost_late, lost_early = (
        episode(("door", "open"), ("hall", "right"), reward=0),
        episode(("door", "leave"), reward=0),
    )
    # The hall is worth 0.5, so opening 0.45 and the door 0.3. Two turns share the difference.
    assert weights([won, lost_late, lost_early]) == [
        pytest.approx([0.075, 0.5]),
        pytest.approx([0.075, 0]),
        [0],
    ]


def test_a_detour_earns_nothing_though_its_episode_won():
    direct, detour = episode(("a", "go"), reward=1), episode(("a", "wait"), ("a", "go"), reward=1)
    (going,), (waiting, going_later) = weights([direct, detour])
    assert (waiting, going > 0, going_later) == (0, True, going)


def test_tied_actions_and_unscored_episodes_teach_nothing():
    dropped = episode(("a", "x"), reward=9)
    dropped.mark_unscored("environment_error", "dropped")
    assert weights([episode(("a", "x"), reward=1), dropped, episode(("a", "y"), reward=1)]) == [
        [0],
        None,
        [0],
    ]


def test_a_gamble_that_sometimes_pays_more_loses_to_a_better_sure_thing():
    rng = random.Random(0)
    group = [
        episode(("a", "gamble"), ("casino", "spin"), reward=10.0 * (rng.random() < 0.05)) for _ in range(200)
    ]
    assert 0 < fmean(each.reward for each in group) < 1
    found = weights([*group, episode(("a", "save"), reward=1)])
    assert found[-1][0] > 0
    assert not any(map(any, found[:-1]))
