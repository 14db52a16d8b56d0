"""Credit by state: an action is ranked against the others that were tried in the same state."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from rollboard.backend.core.episodes import EXPLORATION, Episode, Reply, Scenario, Turn
from rollboard.backend.envs.tasks.maze.task import MAZE
from rollboard.backend.training.advantages import compute_advantages
from rollboard.backend.training.credit.graph import StateGraph, action_key, state_key, trace
from rollboard.backend.training.credit.replay import replay_batches
from rollboard.backend.training.credit.turns import credit_by_state
from rollboard.backend.training.credit.values import StateValues


def prompt(state):
    return [{"role": "user", "content": state}]


TASK = replace(MAZE, prompt=lambda episode: prompt(episode.observation["state"]))


def episode(*moves, reward=0.0, cut_off_in=None, each=0.0):
    """Each move is a state and the action taken there. Every turn is paid `each`, and the last `reward`."""
    turns = [
        Turn(prompt=prompt(state), reply=Reply(text=action, log_probs=[-1]), reward=each, observation={})
        for state, action in moves
    ]
    turns[-1].observation = {"state": cut_off_in}
    return Episode(
        scenario=Scenario(name="any", seed=0),
        turns=turns,
        rewards={"steps": each * len(turns), "end": reward},
        step_reward_weight=1,
        stop_reason="turn_limit" if cut_off_in else "done",
    )


def graph_of(episodes, **limit):
    graph = StateGraph(**limit)
    graph.add(trace(TASK, episodes))
    return graph


def credit(group, earlier=()):
    (advantages,), recalls = credit_by_state(graph_of(earlier), [group], [trace(TASK, group)], "group", None)
    return advantages, recalls


def weights(group, earlier=()):
    return [each and each.turns for each in credit(group, earlier)[0]]


def ranking(episodes, state):
    return StateValues(graph_of(episodes).counts, 0.95).ranking(state_key(prompt(state)))


def is_best(episodes, state, action):
    found = ranking(episodes, state)
    return found.actions[action_key(action)].is_best and found.confidence > 0


def test_the_right_turns_of_a_failed_episode_are_credited_and_the_wrong_one_is_not():
    won = episode(("door", "open"), ("hall", "left"), reward=1)
    lost_late, lost_early = episode(("door", "open"), ("hall", "right")), episode(("door", "leave"))
    advantages, _ = credit([won, lost_late, lost_early])
    assert [each.turns for each in advantages] == [
        pytest.approx([0.5, 1], abs=0.02),
        pytest.approx([0.5, 0], abs=0.02),
        [0],
    ]
    assert advantages[1].returns == pytest.approx([0.95, 0])
    assert advantages[1].reasons == [
        "Best of 2 actions in 3 tries here, by 0.95.",
        "A better reply is known here, worth 1: left",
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
    assert weights([dropped, dropped]) == [None, None]


def test_one_earlier_success_is_recalled_when_no_rollout_repeats_it():
    advantages, recalls = credit([episode(("a", "quit"))] * 2, earlier=[episode(("a", "go"), reward=1)])
    assert [each.turns for each in advantages] == [[0], [0]]
    assert [(each.prompt, each.reply, round(each.weight, 1)) for each in recalls] == [(prompt("a"), "go", 1)]


def test_two_failures_and_a_success_from_elsewhere_join_into_a_way():
    played = [episode(("a", "on"), ("b", "quit")), episode(("a", "quit")), episode(("b", "on"), reward=1)]
    assert is_best(played, "a", "on")


def test_a_reply_that_the_model_is_sure_of_costs_no_update():
    sure = episode(("a", "go"), reward=1)
    sure.turns[0].reply.log_probs = [-0.001]
    assert weights([sure, sure, episode(("a", "quit"))]) == [[0], [0], [0]]


def test_the_turn_limit_is_not_an_end_worth_reaching():
    def wander(*actions):
        return episode(*(("a", each) for each in actions), each=-0.1, cut_off_in="a")

    assert ranking([wander("x", "x", "y"), wander("x", "x", "x")], "a").confidence == 0


def test_a_grade_at_the_turn_limit_counts():
    played = [episode(("a", each), reward=paid, cut_off_in="a") for each, paid in (("x", 1), ("y", 0.5))]
    assert [each.value for each in ranking(played, "a").actions.values()] == pytest.approx([1, 0.5])


def test_a_gamble_that_sometimes_pays_more_loses_to_a_better_sure_thing():
    rng = random.Random(0)
    # Each table is a state of its own, so that some are left only by a lucky spin.
    gambles = [
        episode(
            ("a", "gamble"),
            (f"table {rng.randrange(60)}", rng.choice("xyz")),
            reward=10.0 * (rng.random() < 0.05),
        )
        for _ in range(200)
    ]
    assert is_best([*gambles, *[episode(("a", "save"), reward=1)] * 20], "a", "save")


def test_an_action_tried_once_does_not_win_by_luck():
    usual = [episode(("a", "usual"), reward=float(number % 5 < 3)) for number in range(50)]
    assert not is_best([*usual, episode(("a", "new"), reward=1)], "a", "new")
    assert is_best([*usual, *[episode(("a", "new"), reward=1)] * 8], "a", "new")


@pytest.mark.parametrize("seed", range(5))
def test_pure_noise_gives_little_weight(seed):
    rng = random.Random(seed)
    played = [episode((str(state), each), reward=rng.gauss(0, 1)) for state in range(50) for each in "xy" * 4]
    values = StateValues(graph_of(played).counts, 0.95)
    assert sum(values.ranking(state_key(prompt(str(each)))).confidence for each in range(50)) / 50 < 0.35


def test_an_action_whose_effect_no_later_prompt_shows_is_still_credited():
    played = [
        episode(
            ("shelf", first),
            ("corridor", "on"),
            ("door", last),
            reward=float((first, last) == ("key", "open")),
        )
        for first in ("key", "hat")
        for last in ("open", "leave")
    ] * 4
    assert is_best(played, "shelf", "key")
    assert is_best(played, "door", "open")


def test_where_nothing_recurs_the_weights_are_plain_grpo():
    rng = random.Random(0)
    group = [
        episode(("start", f"a{each}"), (f"s{each}", "b"), (f"t{each}", "c"), reward=rng.random())
        for each in range(8)
    ]
    plain = [[weight / 8 for weight in each.turns] for each in compute_advantages([group], "group")[0]]
    assert weights(group) == plain


def test_a_state_met_once_has_its_episodes_advantage_unless_exploration_played_on():
    group = [episode(("start", "a"), (f"s{each}", "b"), reward=each) for each in range(3)]
    group[0].turns[1].player = EXPLORATION
    assert [each[1] for each in weights(group)] == pytest.approx([0, 0, 1 / 3], abs=1e-3)


def test_the_graph_is_bounded_and_survives_a_checkpoint(tmp_path):
    first, second, third = (episode((state, "x"), (state, "y"), reward=0.1) for state in "abc")
    graph, loaded = graph_of([first, second, first, third], max_turns=4), StateGraph()
    kept = trace(TASK, [first, third])
    assert graph.counts == Counter({kept[0]: 2, kept[1]: 1})
    graph.save(tmp_path / "graph")
    loaded.load(tmp_path / "graph")
    assert list(loaded.counts.items()) == list(graph.counts.items())


def remembered(episodes, **limit):
    graph = graph_of(episodes, **limit)
    graph.keep_contexts(episodes)
    return graph


def test_replay_teaches_only_the_best_replies_of_ranked_states(tmp_path):
    ranked = [
        episode((f"s{n}", str(action)), reward=action == n % 3) for n in range(24) for action in range(3)
    ]
    tied = [episode(("tied", action)) for action in "ab"]
    remembered([*ranked, *tied, episode(("alone", "a"), reward=1)]).save(tmp_path / "graph")
    (graph := StateGraph()).load(tmp_path / "graph")
    batches = replay_batches(graph, None, 50, seed=0)
    assert [len({each.prompt[0]["content"] for each in batch}) for batch in batches] == [16] * 3
    taught = {(each.prompt[0]["content"], each.reply) for batch in batches for each in batch}
    assert taught <= {(f"s{n}", str(n % 3)) for n in range(24)}
    assert batches[0] != batches[1]
    assert replay_batches(graph, None, 2, seed=0) == batches[:2]
    assert replay_batches(remembered(tied), None, 2, seed=0) == []


def test_the_prompts_that_are_kept_for_replay_are_bounded():
    graph = remembered([episode((state * 100, "x")) for state in "abac"], max_characters=300)
    assert [each.prompt for each in graph.contexts.values()] == [prompt("a" * 100), prompt("c" * 100)]


def test_luck_in_a_later_turn_does_not_make_a_single_try_the_best():
    usual = [episode(("start", "good"), reward=0.3)] * 8
    usual += [episode(("start", "poor"), ("next", "go"), reward=0)] * 30
    assert is_best([*usual, episode(("start", "lucky"), ("next", "go"), reward=1)], "start", "good")
