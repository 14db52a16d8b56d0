"""Stored states, whole episodes, discounts and the fallback, on a corridor that takes several turns."""

import json
from dataclasses import replace
from itertools import count

import pytest
from support.arenas import acting, arena_on
from support.jobs import run_to_end
from support.servers import observation, scripted_server
from support.tiny_model import load

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.server.admission.pipeline import whole_spec
from rollboard.backend.training.advantages import call_rewards, discounted
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.rollouts import compute_advantages, play_groups
from rollboard.backend.training.stored_states import collect_states

FORWARD, BACK = {"move": 1}, {"move": -1}
DEFINITION = {
    "actions": [FORWARD],
    "success": "observation.place == 3",
    "max_turns": 5,
    "history": 0,
    "template": "{{ observation.place }}",
    "scenarios": [{"train_seeds": "0-3", "validation_seeds": "10", "held_out_seeds": "20-21"}],
}


class Corridor:
    """Each step pays its move. `drift()` is added to what the server shows."""

    def __init__(self, drift=lambda place: 0):
        self.places, self.drift = {}, drift

    def reset(self, connection, _arguments):
        self.places[connection] = 0
        return observation({"place": 0})

    def step(self, connection, action):
        place = self.places[connection] = self.places[connection] + action.get("move", 0)
        return observation({"place": place + self.drift(place)}, action.get("move", 0), place == 3)

    def serving(self):
        return scripted_server(self.step, self.reset)


def states_spec(url, **rollouts):
    settings = {"mode": "states", "state_source": "random", "state_episodes": 4, **rollouts}
    return {"task": url, "definition": DEFINITION, "rollouts": settings, "warm_start": {"source": "none"}}


def called(*rewards, parts=None):
    turns = [
        Turn(prompt=[], reply=Reply(text="", prompt_ids=[1], token_ids=[place]), reward=reward)
        for place, reward in enumerate(rewards)
    ]
    return Episode(
        scenario=Scenario(name="any", seed=0), turns=turns, rewards=parts or {"agent": sum(rewards)}
    )


def test_rewards_are_discounted_backwards_once():
    assert discounted([0, 0, 1], 0.9) == pytest.approx([0.81, 0.9, 1])
    assert discounted([1, 0, 2], 0.5) == [1.5, 1, 2]


def test_only_payments_that_the_task_passes_on_stay_with_their_calls():
    assert call_rewards(called(1, 2, 3, parts={"environment": 6, "bonus": 4})) == [1, 2, 7]
    assert call_rewards(called(1, 2, 3, parts={"progress": 4})) == [0, 0, 4]


def test_each_call_trains_on_its_discounted_reward():
    won, lost = called(0, 0, 1), called(0)
    _, rollouts = compute_advantages([[won, lost]], "none", 0.9)
    assert [turn.discounted_reward for turn in won.turns] == pytest.approx([0.81, 0.9, 1])
    assert rollouts.advantages == pytest.approx([0.405, 0.45, 0.5, -0.405])


def test_equal_episodes_teach_nothing_and_a_discount_of_one_changes_nothing():
    assert compute_advantages([[called(0, 0, 1), called(0, 0, 1)]], "group", 0.9)[1].advantages == [0] * 6
    plain, whole = (
        compute_advantages([[called(0, 0, 1), called(3), called(0, 0)]], "group", each) for each in (None, 1)
    )
    assert whole[1].advantages == pytest.approx(plain[1].advantages)


def test_states_are_distinct_and_a_reply_is_scored_from_its_own_state(home):
    with Corridor().serving() as url:
        rollout_runner = arena_on(home, url, DEFINITION)
        states = collect_states(rollout_runner, whole_spec(states_spec(url)))
        episodes = rollout_runner.play(acting(BACK), states.scenarios)
    assert (states.seen, [len(each.prefix) for each in states.scenarios]) == (12, [0, 1, 2])
    assert [each.observation["place"] for each in episodes] == [-1, 0, 1]
    assert {(each.stop_reason, len(each.own_turns), each.success) for each in episodes} == {
        ("one_move", 1, None)
    }
    assert [turn.player for turn in episodes[2].turns] == ["script", "script", None]
    assert len(compute_advantages([[episodes[2], episodes[2]]], "none")[1].replies) == 2, (
        "the script never trains"
    )


def test_a_state_that_has_changed_is_unscored(home):
    corridor = Corridor()
    with corridor.serving() as url:
        rollout_runner = arena_on(home, url, DEFINITION)
        states = collect_states(rollout_runner, whole_spec(states_spec(url))).scenarios
        corridor.drift = lambda place: 10 * (place == 2)
        episodes = rollout_runner.play(acting(BACK), states)
    assert [each.outcome for each in episodes] == ["scored", "scored", "unscored"]
    assert "another state than the stored one" in episodes[2].error
    assert not episodes[2].own_turns


def test_a_server_that_does_not_replay_is_refused_before_queueing(runner):
    noise = count(100, 100)
    with Corridor(lambda _: next(noise)).serving() as url, pytest.raises(BadInput, match="does not replay"):
        runner.submit(states_spec(url))
    assert not runner.runs("", 9)


def test_so_is_one_that_stops_replaying_after_its_preflight(home):
    corridor, noise = Corridor(), count(100, 100)
    with corridor.serving() as url:
        rollout_runner = arena_on(home, url, DEFINITION)
        corridor.drift = lambda _: next(noise)
        with pytest.raises(RollboardError, match="4 of 4 stored states could not be reached again"):
            collect_states(rollout_runner, whole_spec(states_spec(url)))


def any_reply_moves(rollout_runner, **changes):
    """So that a random model plays whole episodes."""
    return replace(rollout_runner, task=replace(rollout_runner.task, parse=lambda _: FORWARD), **changes)


def test_every_call_trains_on_exactly_what_was_sampled(home, tiny_model):
    model = load(tiny_model)
    with Corridor().serving() as url:
        definition = {**DEFINITION, "history": 5}
        rollout_runner = any_reply_moves(arena_on(home, url, definition))
        spec = whole_spec({"task": url, "grpo": {"group_size": 3}, "sampling": {"max_reply_tokens": 6}})
        played, rollouts = play_groups(model, rollout_runner, spec, rollout_runner.task.train[:1], 1)
    turns = [turn for each in played for turn in each.episode.turns]
    assert len(turns) == len(rollouts.replies) == 9
    for turn, trained in zip(turns, rollouts.replies, strict=True):
        assert trained.prompt_ids == prompt_ids(model.tokenizer, turn.prompt)
        assert model.decode(trained.token_ids) == turn.reply.text
    retokenized = [model.tokenizer.encode(each.text, add_special_tokens=False) for each in rollouts.replies]
    assert retokenized != [each.token_ids for each in rollouts.replies], "the text alone would give other ids"


def test_the_trajectory_limit_ends_an_episode_and_is_never_exceeded(home, tiny_model):
    policy = ModelPolicy(load(tiny_model), SamplingSettings(max_reply_tokens=6), bool, greedy=True)
    with Corridor().serving() as url:
        rollout_runner = any_reply_moves(arena_on(home, url, DEFINITION))
        (whole,) = rollout_runner.play(policy, rollout_runner.task.train[:1])
        costs = [len(turn.reply.prompt_ids) + len(turn.reply.token_ids) for turn in whole.turns]
        cut, never = (
            replace(rollout_runner, max_trajectory_tokens=limit).play(policy, rollout_runner.task.train[:1])[
                0
            ]
            for limit in (sum(costs[:2]) + 3, 16)
        )
    assert (cut.stop_reason, len(cut.turns), cut.reward, cut.success) == ("token_limit", 2, 2, False)
    assert never.outcome == "unscored"
    assert "rollouts.max_trajectory_tokens" in never.error


def test_a_fallback_is_off_by_default_and_its_turns_are_marked_and_counted(home):
    stumbling = FunctionPolicy(lambda request: "Um." if request.observation["place"] else json.dumps(FORWARD))
    with Corridor().serving() as url:
        rollout_runner = arena_on(home, url, DEFINITION)
        (alone,) = rollout_runner.play(stumbling, rollout_runner.task.held_out[:1])
        (helped,) = replace(rollout_runner, fallback=acting(FORWARD)).play(
            stumbling, rollout_runner.task.held_out[:1]
        )
    assert (alone.success, alone.columns) == (False, {"turns": 2})
    assert (helped.success, helped.outcome, helped.columns) == (True, "invalid", {"turns": 3, "fallbacks": 2})
    assert [turn.player for turn in helped.turns] == [None, None, "fallback", None, "fallback"]


def test_a_run_on_stored_states_with_a_fallback_and_a_held_out_curve(runner, tiny_model):
    with Corridor().serving() as url:
        evaluation = {"fallback": "random", "validate_every": 1, "held_out_curve": True}
        settings = {"model": str(tiny_model), "steps": 2, "sampling": {"max_reply_tokens": 4}}
        run = run_to_end(runner, {**states_spec(url), **settings, "evaluation": evaluation})
    assert (run.provenance["stored_states"], run.provenance["states_seen"]) == (3, 12)
    scores = {each.name: each for each in runner.compare([run.id]).policies}
    assert {name: each.success_rate for name, each in scores.items()} == {
        "base": 0,
        "trained": 0,
        "trained+fallback": 1,
    }
    assert scores["trained+fallback"].columns["fallbacks"] == 3
    metrics = runner.metrics(run.id, None)
    assert metrics["held_out_success_rate"] == [(0, 0), (1, 0), (2, 0)]
    assert "success_rate" not in metrics, "one move is no success or failure"
