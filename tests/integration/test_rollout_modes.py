"""Stored states, whole episodes, discounts and the fallback, on a corridor that takes several turns."""

import json
from dataclasses import replace
from itertools import count

import pytest
from support.jobs import run_to_end
from support.rollouts import action_policy, make_runner
from support.servers import observation, scripted_server
from support.tiny_model import load

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.training.advantages import compute_advantages, weighted_calls
from rollboard.backend.training.batches import BatchPlayer
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.models.adapters import prepare_to_train
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.stored_states import collect_states
from rollboard.backend.training.trl_config import grpo_config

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


def test_states_are_distinct_and_a_reply_is_scored_from_its_own_state(home):
    with Corridor().serving() as url:
        rollout_runner = make_runner(home, url, DEFINITION)
        states = collect_states(rollout_runner, resolve_spec(states_spec(url)))
        episodes = rollout_runner.play(action_policy(BACK), states.scenarios)
    assert (states.seen, [len(each.prefix) for each in states.scenarios]) == (12, [0, 1, 2])
    assert [each.observation["place"] for each in episodes] == [-1, 0, 1]
    assert {(each.stop_reason, len(each.own_turns), each.success) for each in episodes} == {
        ("one_move", 1, None)
    }
    assert [turn.player for turn in episodes[2].turns] == ["script", "script", None]
    groups = [[episodes[2], episodes[2]]]
    assert len(weighted_calls(groups, compute_advantages(groups, "none"))) == 2, "the script never trains"


def test_a_state_that_has_changed_is_unscored(home):
    corridor = Corridor()
    with corridor.serving() as url:
        rollout_runner = make_runner(home, url, DEFINITION)
        states = collect_states(rollout_runner, resolve_spec(states_spec(url))).scenarios
        corridor.drift = lambda place: 10 * (place == 2)
        episodes = rollout_runner.play(action_policy(BACK), states)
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
        rollout_runner = make_runner(home, url, DEFINITION)
        corridor.drift = lambda _: next(noise)
        with pytest.raises(RollboardError, match="4 of 4 stored states could not be reached again"):
            collect_states(rollout_runner, resolve_spec(states_spec(url)))


def any_reply_moves(rollout_runner, **changes):
    """So that a random model plays whole episodes."""
    return replace(rollout_runner, task=replace(rollout_runner.task, parse=lambda _: FORWARD), **changes)


def test_every_call_trains_on_exactly_what_was_sampled(home, tiny_model, tmp_path):
    model = load(tiny_model)
    with Corridor().serving() as url:
        definition = {**DEFINITION, "history": 5}
        rollout_runner = any_reply_moves(make_runner(home, url, definition))
        spec = resolve_spec({"task": url, "grpo": {"group_size": 3}, "sampling": {"max_reply_tokens": 6}})
        prepare_to_train(model, spec)
        learner = Learner(model, grpo_config(spec, model.hardware, 1, tmp_path), 1)
        player = BatchPlayer(learner, rollout_runner, StateGraph(), spec, 1)
        groups = player.play(rollout_runner.task.train[:1], []).groups
    turns = [turn for episode in groups[0] for turn in episode.turns]
    replies = [call.reply for call in weighted_calls(groups, compute_advantages(groups, "group"))]
    assert len(turns) == len(replies) == 9
    for turn, trained in zip(turns, replies, strict=True):
        assert trained.prompt_ids == prompt_ids(model.tokenizer, turn.prompt)
        assert model.decode(trained.token_ids) == turn.reply.text
    retokenized = [model.tokenizer.encode(each.text, add_special_tokens=False) for each in replies]
    assert retokenized != [each.token_ids for each in replies], "the text alone would give other ids"


def test_the_trajectory_limit_ends_an_episode_and_is_never_exceeded(home, tiny_model):
    policy = ModelPolicy(load(tiny_model), SamplingSettings(max_reply_tokens=6), bool, greedy=True)
    with Corridor().serving() as url:
        rollout_runner = any_reply_moves(make_runner(home, url, DEFINITION))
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
        rollout_runner = make_runner(home, url, DEFINITION)
        (alone,) = rollout_runner.play(stumbling, rollout_runner.task.held_out[:1])
        (helped,) = replace(rollout_runner, fallback=action_policy(FORWARD)).play(
            stumbling, rollout_runner.task.held_out[:1]
        )
    assert (alone.success, alone.columns) == (False, {"turns": 2})
    assert (helped.success, helped.outcome, helped.columns) == (True, "invalid", {"turns": 3, "fallbacks": 2})
    assert [turn.player for turn in helped.turns] == [None, None, "fallback", None, "fallback"]


@pytest.mark.slow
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
