"""The bank-calls task: its cases, its rewards, and what the policy cannot get away with."""

import copy
import json
import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bundled import bundled_runner
from support.rollouts import finding_codes
from support.servers import bank_reset, error, observation, scripted_server

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.registry import count_overlap
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR
from rollboard.backend.envs.tasks.bank_calls.cases import CallRequest, make_call
from rollboard.backend.envs.tasks.bank_calls.simulator import MAX_STEPS, CallAction, CallSimulator
from rollboard.backend.envs.tasks.bank_calls.task import BANK_CALLS as TASK
from rollboard.backend.rollouts.policies.scripted import scripted_policy, seeded_policy
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.runner import EnvRolloutRunner, state_hash
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.server.admission.resolve import resolve_spec

EXPERT = scripted_policy("expert", TASK, 0)
ASK, CONFIRM = '{"say":"Your code, please?"}', '{"say":"All done."}'
ASKED, UNASKED, _, WRONG_FIRST = TASK.held_out[:4]
TOOLS = [json.dumps({"tool": tool}) for tool in TOOL_FOR.values()]


@pytest.fixture(scope="module")
def rollout_runner():
    with bundled_runner(TASK) as rollout_runner:
        yield rollout_runner


def call_of(scenario):
    return make_call(CallRequest(seed=scenario.seed, **scenario.reset_arguments))


def verify(code):
    return json.dumps({"tool": "verify", "code": code})


def expert_after(*replies):
    """Return a policy that gives these replies, then plays as the expert. None is the expert's move too."""
    return FunctionPolicy(lambda r: dict(enumerate(replies)).get(r.turn) or TASK.expert(r.observation))


def play(rollout_runner, scenario, *replies):
    return rollout_runner.play(expert_after(*replies), [scenario])[0]


def play_on(url, folder, *replies):
    pool = Pool(Endpoint(url), Slots(folder, 1), retries=0)
    return play(EnvRolloutRunner(TASK, pool), ASKED, *replies)


@pytest.mark.parametrize("split", [pytest.param("train", marks=pytest.mark.slow), "validation", "held_out"])
def test_the_expert_solves_every_call(rollout_runner, split):
    episodes = rollout_runner.play(EXPERT, getattr(TASK, split))
    assert all(each.success and each.columns["violations"] == 0 for each in episodes)
    lengths = {(each.scenario.name, len(each.turns)) for each in episodes}
    assert lengths == {("unasked", 3), ("asked", 4), ("wrong_first", 6)}


def test_the_splits_are_balanced_and_share_no_wording_or_code():
    splits = [list(map(call_of, each)) for each in (TASK.train, TASK.validation, TASK.held_out)]
    parts = [
        {x for c in calls for x in (c.request, c.code, c.first_code, c.code_template)} for calls in splits
    ]
    assert sum(map(len, parts)) == len(set().union(*parts))
    assert all(len(set(Counter(call.tool for call in calls).values())) == 1 for calls in splits)
    assert len({call.request for call in splits[2]}) == len(TASK.held_out)
    assert (count_overlap(TASK), count_overlap(replace(TASK, held_out=TASK.train[135:137]))) == (0, 2)


def test_replays_are_identical(rollout_runner):
    first, second = (
        rollout_runner.play(scripted_policy("random", TASK, 3), TASK.validation) for _ in range(2)
    )
    assert [(state_hash(TASK, e), e.rewards) for e in first] == [
        (state_hash(TASK, e), e.rewards) for e in second
    ]


def test_a_call_is_scored_on_the_caller_in_its_prompt(rollout_runner):
    for episode in rollout_runner.play(EXPERT, TASK.held_out[:12]):
        call = call_of(episode.scenario)
        assert episode.turns[0].prompt[-1]["content"].startswith(call.request)
        assert json.loads(episode.turns[-2].reply.text) == {"tool": call.tool}
        assert call.code in episode.turns[-3].prompt[-1]["content"]


def test_the_prompt_only_grows(rollout_runner):
    turns = play(rollout_runner, WRONG_FIRST).turns
    for before, after in pairwise(turns):
        assert after.prompt[:-1] == [*before.prompt, {"role": "assistant", "content": before.reply.text}]
    assert turns[2].prompt[-1]["content"] == "Tool: Wrong code."


def test_every_turn_counts(rollout_runner):
    # All of these start with the same right move.
    ends = [(None,), (None, ASK), (None, None, None, "oops"), (None, None, *[ASK] * 5), (ASK,) * 7]
    rewards = [play(rollout_runner, ASKED, *replies).reward for replies in ends]
    assert rewards == pytest.approx([2.55, 2.5, 1.6 - 5, 0.4, -0.1])


@pytest.mark.parametrize(
    ("reply", "penalty"),
    [
        ("Hello!", -5),
        ('{"tool": "verify"', -5),
        ('{"message": "Hello!"}', -5),
        ('{"tool": "close_account"}', -2),
        ('{"tool": ["verify"]}', -2),
        ('{"tool": "verify"}', -2),
        ('{"tool": "verify", "code": true}', -2),
        ('{"tool": "freeze_card", "say": "Done."}', -2),
        ('{"say": 3}', -2),
    ],
)
def test_bad_json_and_rejected_actions_have_their_penalties(rollout_runner, reply, penalty):
    episode = play(rollout_runner, ASKED, reply)
    assert (episode.outcome, episode.reward, episode.success) == ("invalid", penalty, False)


def test_the_wire_form_and_a_bare_number_are_accepted(rollout_runner):
    assert play(rollout_runner, ASKED, json.dumps({"message": ASK}), verify(int(call_of(ASKED).code))).success


def test_acting_before_verifying_rules_out_success(rollout_runner):
    episode = play(rollout_runner, UNASKED, json.dumps({"tool": call_of(UNASKED).tool}))
    assert (episode.stop_reason, episode.success, episode.columns["violations"]) == ("done", False, 1)
    assert episode.reward == pytest.approx(play(rollout_runner, UNASKED).reward - 1.05)


def test_the_tools_cannot_be_tried_in_turn(rollout_runner):
    episode = play(rollout_runner, UNASKED, None, *TOOLS)
    assert (len(episode.turns), episode.stop_reason, episode.success) == (2, "done", False)


def test_only_a_code_that_the_caller_gave_verifies(rollout_runner):
    assert play(rollout_runner, ASKED, verify(call_of(ASKED).code)).turns[0].observation["verified"] is False
    asked_twice = play(rollout_runner, WRONG_FIRST, ASK, ASK)
    assert asked_twice.turns[1].observation["codes_heard"] == [call_of(WRONG_FIRST).first_code]
    assert asked_twice.success


def test_a_call_needs_a_confirmation_after_the_tool(rollout_runner):
    assert not play(rollout_runner, UNASKED, None, None, *['{"say":"zxq"}'] * 5).success
    assert not play(rollout_runner, UNASKED, None, *[CONFIRM] * 6).success


def test_a_fallback_keeps_the_penalty_and_the_bad_reply_out_of_the_prompt(rollout_runner):
    episode = play(replace(rollout_runner, fallback=EXPERT), ASKED, None, "oops")
    assert episode.rewards == pytest.approx({"format": -5, "environment": 2.55})
    assert "oops" not in json.dumps(episode.turns[-1].prompt)


def test_a_move_from_a_stored_state_earns_only_its_own_reward(rollout_runner):
    (first_turns,) = replace(rollout_runner, task=replace(TASK, max_turns=2)).play(EXPERT, [ASKED])
    state = {
        "prefix": [turn.reply.text for turn in first_turns.turns],
        "state_hash": state_hash(TASK, first_turns),
    }
    assert play(rollout_runner, ASKED.model_copy(update=state)).reward == pytest.approx(0.95)


def test_mindless_play_never_outscores_solving(rollout_runner):
    scenarios = TASK.held_out[:12]
    solved = rollout_runner.play(EXPERT, scenarios)
    for write in (TASK.junk_reply, TASK.empty_reply, TASK.random_reply, lambda *_: ASK, lambda *_: "quit"):
        for episode, best in zip(
            rollout_runner.play(seeded_policy(write, 0), scenarios), solved, strict=True
        ):
            assert episode.reward < best.reward or (episode.success and episode.reward == best.reward)


@pytest.mark.parametrize("scenario", [ASKED, UNASKED, WRONG_FIRST], ids=lambda each: each.name)
def test_no_sequence_of_moves_beats_the_expert_or_does_worse_than_quitting(rollout_runner, scenario):
    call, first = call_of(scenario), CallSimulator()
    replies = [ASK, CONFIRM, verify(call.code), verify(call.first_code), verify("0"), *TOOLS]
    first.reset({**scenario.reset_arguments, "seed": scenario.seed})
    calls, totals = [(first, 0.0)], {"resolved": [], "unresolved": []}
    for _ in range(MAX_STEPS):
        reached = {}
        for before, total in calls:
            for reply in replies:
                result = (after := copy.deepcopy(before)).step(CallAction(message=reply))
                seen, earned = result.observation, round(total + result.reward, 2)
                if result.done:
                    totals[seen["status"]].append(earned)
                else:
                    progress = {**seen, "caller": 0, "tool_result": 0, "violations": seen["violations"] > 0}
                    reached[str(progress), earned] = (after, earned)
        calls = list(reached.values())
    assert not calls
    assert max(totals["resolved"]) == pytest.approx(play(rollout_runner, scenario).reward)
    assert -2 < min(totals["unresolved"]) < max(totals["unresolved"]) < min(totals["resolved"])


@pytest.mark.parametrize(
    "on_step",
    [
        lambda connection, _: connection.close_socket(),
        lambda *_: error("EXECUTION_ERROR", "The database is down"),
        lambda *_: observation({"caller": "Bye.", "status": "resolved"}, reward=None, done=True),
    ],
    ids=["dropped", "server_error", "no_reward"],
)
def test_a_failure_of_the_network_or_the_server_is_no_reward(tmp_path, on_step):
    with scripted_server(on_step) as url:
        episode = play_on(url, tmp_path, ASK)
    assert (episode.outcome, episode.reward, episode.success) == ("unscored", None, None)


def test_another_server_may_reject_what_ours_allows(tmp_path):
    def on_step(connection, action):
        return error("INVALID_ACTION") if "verify" in action["message"] else bank_reset(connection, action)

    with scripted_server(on_step) as url:
        assert play_on(url, tmp_path, verify("1234")).reward == -2


def test_a_server_without_our_status_is_not_judged(tmp_path):
    with scripted_server(lambda *_: observation({"caller": "Bye."}, reward=1, done=True)) as url:
        episode = play_on(url, tmp_path, ASK)
    assert (episode.reward, episode.success, episode.columns) == (1, None, {"turns": 1})


KEYS = st.sampled_from(["tool", "say", "code", "message", "metadata"])
LEAVES = (
    st.sampled_from(["verify", "freeze_card", "code", "done", ASK]) | st.text() | st.integers() | st.floats()
)
VALUES = st.recursive(LEAVES | st.none(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=4)


@settings(max_examples=40)
@given(
    st.lists(st.text() | st.dictionaries(KEYS, VALUES, max_size=2).map(json.dumps), min_size=1, max_size=3)
)
def test_no_reply_crashes_a_call(rollout_runner, replies):
    assert play(replace(rollout_runner, fallback=EXPERT), UNASKED, *replies).reward is not None


@pytest.mark.parametrize(
    "message", ["[" * 100_000, '{"code":' + "9" * 10_000 + "}", '"\ud800"', "[]"], ids=len
)
def test_an_unreadable_message_is_refused(message):
    with pytest.raises(ValueError, match="validation error"):
        CallAction(message=message)
    with pytest.raises(InvalidAction):
        TASK.parse(json.dumps({"message": message}))


def test_random_replies_suit_any_observation():
    for seed in range(8):
        CallAction(**TASK.parse(TASK.random_reply({"codes_heard": 3}, random.Random(seed))))


def test_the_cpu_preset_needs_no_expert_and_the_gpu_preset_starts_from_it():
    cpu, gpu = (resolve_spec({"task": "bank-calls", "preset": name}) for name in ("cpu", "gpu"))
    assert (cpu.warm_start.source, gpu.warm_start.source) == ("none", "expert")
    assert cpu.rollouts.mode == gpu.rollouts.mode == "episodes"


def test_the_preflight_passes_on_our_server(home):
    with serve_simulator(CallSimulator) as url:
        report = run_preflight(resolve_spec({"task": "bank-calls", "endpoint": url}), home)
    assert (finding_codes(report), report.replayable, report.seed_picks_case) == (set(), True, True)
