"""The flat-share task: its rules, its expert and its settings."""

import json
import random
from collections import defaultdict
from itertools import combinations

import pytest
from support.flatmate import (
    FIRST_OF_KIND,
    ManualEpisode,
    OtherServer,
    expert,
    expert_episodes,
    play_one_move,
    replies_of,
)
from support.processes import command_json

from rollboard.backend.config.building import build_spec
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import draw_case
from rollboard.backend.envs.tasks.flatmate.contract import HIDDEN_FLEX, MULTI, SELLER_FOLLOWUP, SINGLE
from rollboard.backend.envs.tasks.flatmate.prompt import call, format_summary, say
from rollboard.backend.envs.tasks.flatmate.simulator import FlatmateSimulator
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.rollouts.runner import state_hash


@pytest.mark.slow
def test_the_expert_books_every_scenario_over_a_socket():
    assert [len(each) for each in (FLATMATE.train, FLATMATE.validation, FLATMATE.held_out)] == [96, 12, 168]
    for episode in expert_episodes():
        assert episode.success, episode.scenario
        assert 9 <= episode.columns["turns"] <= 15
        needed = 2 if episode.scenario.name == MULTI else 1
        assert episode.columns.items() >= {"done": 1, "bookings": needed, "violations": 0}.items()


def test_the_experts_reply_follows_from_the_prompt_by_copying():
    replies = defaultdict(set)
    for turn in (turn for episode in expert_episodes() for turn in episode.turns):
        system, user = turn.prompt
        assert system == expert_episodes()[0].turns[0].prompt[0]
        replies[user["content"]].add(turn.reply.text)
        reply = json.loads(turn.reply.text)
        assert reply.pop("tool", "say") not in user["content"]
        for value in (*reply.get("posts", []), reply.get("post", ""), reply.get("time", "")):
            assert value in user["content"]
    assert {len(each) for each in replies.values()} == {1}


def test_seeds_vary_what_matters_and_splits_share_nothing():
    def values_in(scenarios):
        cases = [draw_case(each.name, each.seed) for each in scenarios]
        return {
            "posts": {post for case in cases for post in case.posts},
            "slots": {slot for case in cases for post in case.posts.values() for slot in post.slots},
            "areas": {area for case in cases for area in case.fields["buyer"]["areas"].split(" or ")},
            "wordings": {wording for case in cases for wording in case.templates.items()},
        }

    for a, b in combinations(map(values_in, (FLATMATE.train, FLATMATE.validation, FLATMATE.held_out)), 2):
        assert all(len(a[name]) > 3 and a[name].isdisjoint(b[name]) for name in a)
    cases = [draw_case(SINGLE, seed) for seed in range(60)]
    assert len({frozenset(case.volunteered["buyer"]) for case in cases}) > 15
    assert len({case.fields["buyer"]["budget"] for case in cases}) > 5
    places = {
        (post_place, post.slots.index(case.free_slots[0]))
        for case in cases
        for post_place, post in enumerate(case.posts.values())
        if case.free_slots[0] in post.slots
    }
    assert len(places) == 6


def test_observations_hold_the_contracts_fields():
    env = ManualEpisode(FIRST_OF_KIND[SINGLE])
    assert set(env.observation) == {
        "status",
        "scenario_id",
        "phase",
        "last_user_message",
        "current_user_request",
        "conversation_history",
        "available_tools",
        "remaining_required_fields",
        "selected_posts",
        "prerequisites_satisfied",
        "recent_tool_calls",
        "tool_trace",
        "last_tool_result",
        "tool_results",
        "violations",
        "booked_visits",
        "buyer_profile_stored",
        "seller_profile_stored",
        "step_reward",
        "total_reward",
        "feedback_summary",
    }
    assert env.observation["status"] == "ready"
    assert not any(env.observation["prerequisites_satisfied"].values())
    env.until("contact_poster")
    assert (env.observation["status"], env.observation["last_tool_result"]) == ("user_response", {})
    end = env.finish().observation
    flags = "details_stored posts_searched location_matched slots_checked buyer_confirmed poster_confirmed"
    assert end["prerequisites_satisfied"] == dict.fromkeys(flags.split(), True)
    assert set(end["recent_tool_calls"][-1]) == {"tool_name", "tool_arguments_summary", "success"}
    assert set(end["tool_trace"][-1]) == {"step", "phase", "tool", "args", "success", "message"}
    assert set(end["booked_visits"][0]) == {"post_id", "time"}
    assert [set(each) - {"tool", "success", "message"} for each in end["tool_results"]] == [
        {key} - {"-"}
        for key in ["-", "post_ids", "matches", "commute_minutes", "calendar_slots", "-", "booked_visits"]
    ]
    assert end["total_reward"] == sum(turn.reward for turn in env.episode.turns)


@pytest.mark.parametrize(
    ("kind", "before", "changes", "label"),
    [
        (SINGLE, "Please share", {"tool": "store_user_details"}, "fields_missing"),
        (SINGLE, "store_user", {"tool": "search_posts"}, "details_not_stored"),
        (SINGLE, "match_", {"posts": ["p1"]}, "unknown_post"),
        (SINGLE, "match_", {"tool": "close_buyer_conversation"}, "closed_too_early"),
        (SINGLE, "match_", {"tool": "check_table_slot_matches"}, "wrong_phase"),
        (SINGLE, "contact_", {"time": "Sunday 3am"}, "unchecked_slot"),
        (SINGLE, "contact_", {"tool": "book_viewing"}, "poster_not_agreed"),
        (SELLER_FOLLOWUP, "search_", {"tool": "close_buyer_conversation"}, "closed_too_early"),
        (SELLER_FOLLOWUP, "store_seller", {"tool": contract.MATCH, "posts": ["p1"]}, "details_not_stored"),
        (SELLER_FOLLOWUP, "confirm_seller", {"time": "Sunday 3am"}, "unchecked_slot"),
        (SELLER_FOLLOWUP, "confirm_seller", {"tool": "offer_matched_listing_to_buyer"}, "out_of_order"),
        (SELLER_FOLLOWUP, "offer_matched", {"tool": "schedule_table_visit"}, "out_of_order"),
    ],
)
def test_a_broken_rule_is_a_violation_that_can_be_recovered_from(kind, before, changes, label):
    env = ManualEpisode(FIRST_OF_KIND[kind]).until(before)
    right = json.loads(expert(env.observation))
    right.pop("say", None)
    env.play(*[json.dumps(right | changes)] * 2)
    assert (env.observation["violations"], env.observation["last_tool_result"]["success"]) == ([label], False)
    assert "Failed: " in format_summary(env.observation)
    assert env.finish().success


@pytest.mark.parametrize(
    ("replies", "label"),
    [
        ([call("teleport")], "unknown_tool"),
        ([call("book_viewing", post="p10")], "missing_arguments"),
        ([call("shortlist", posts="p10")], "missing_arguments"),
        ([say("Hello")] * 4, "repeated_action"),
    ],
)
def test_a_failure_is_done_but_neither_a_success_nor_paid_for_finishing(replies, label):
    env = ManualEpisode(FIRST_OF_KIND[SINGLE], replies[:-1])
    assert play_one_move(env, replies[-1]).rewards == pytest.approx({"format": 0.25, "transition": -1.1})
    episode = env.play(replies[-1]).finish()
    assert (env.observation["status"], env.observation["violations"]) == ("failed", [label])
    assert (episode.success, episode.columns["done"], episode.columns["bookings"]) == (False, 1, 0)


def test_completed_without_the_needed_bookings_is_no_success():
    episode = ManualEpisode(FIRST_OF_KIND[MULTI]).finish()
    episode.observation["booked_visits"][1] = episode.observation["booked_visits"][0]
    assert episode.success
    assert not FLATMATE.success(episode)


def test_the_buyer_accepts_only_a_checked_suitable_slot_with_the_word_confirm():
    case = draw_case(HIDDEN_FLEX, FIRST_OF_KIND[HIDDEN_FLEX].seed)
    (free,), stated = case.free_slots, case.fields["buyer"]["visit_availability"]
    post = next(name for name, each in case.posts.items() if free in each.slots)
    env = (
        ManualEpisode(FIRST_OF_KIND[HIDDEN_FLEX]).until("check_calendar").play(say(f"Please confirm {free}"))
    )
    env.play(expert(env.observation), say(f"How about {free}?"), say(f"Please confirm {stated}"))
    env.play(call("contact_poster", post=post, time=free), call("book_viewing", post=post, time=free))
    assert env.observation["violations"] == ["buyer_not_agreed"]
    assert not env.observation["prerequisites_satisfied"]["buyer_confirmed"]
    assert free in env.play(say(f"Can you CONFIRM {free}?")).observation["last_user_message"]
    assert env.play(call("book_viewing", post=post, time=free)).finish().success


def test_two_visits_need_a_choice_and_two_times():
    scenario = next(each for each in FLATMATE.train[2::4] if len(draw_case(MULTI, each.seed).free_slots) == 3)
    case = draw_case(MULTI, scenario.seed)
    shared = case.free_slots[-1]
    env = ManualEpisode(scenario).until("Which").play(say("Which?"), call("shortlist", posts=[*case.posts]))
    assert env.observation["remaining_required_fields"] == ["listing_choices"]
    assert (
        env.observation["last_tool_result"]["selected_posts"]
        == env.observation["selected_posts"]
        == [*case.posts]
    )
    assert env.until("Please confirm").observation["selected_posts"] == case.wanted
    env.play(say(f"Please confirm {shared}"))
    for post in case.wanted:
        env.play(call("contact_poster", post=post, time=shared), call("book_viewing", post=post, time=shared))
    assert (env.observation["violations"], len(env.observation["booked_visits"])) == (["double_booking"], 1)
    assert env.observation["prerequisites_satisfied"]["buyer_confirmed"]
    assert env.finish().success


@pytest.mark.parametrize("simulator", [FlatmateSimulator, OtherServer])
def test_replays_are_identical(simulator):
    for scenario in FIRST_OF_KIND.values():
        first = ManualEpisode(scenario, simulator=simulator).finish()
        again = ManualEpisode(scenario, replies_of(first), simulator).episode
        assert state_hash(FLATMATE, first) == state_hash(FLATMATE, again)
        assert (first.turns == again.turns) == (simulator is FlatmateSimulator)
        stable = FLATMATE.stable_part(first.observation)
        assert FLATMATE.stable_part(stable) == stable


def test_the_expert_recovers_from_random_detours():
    for scenario in FLATMATE.train[:40]:
        env, rng = ManualEpisode(scenario), random.Random(scenario.seed)
        while env.observation["status"] not in ("completed", "failed"):
            env.play(
                FLATMATE.random_reply(env.observation, rng) if rng.random() < 0.4 else expert(env.observation)
            )
        assert FLATMATE.success(env.episode), scenario


def test_the_gpu_preset_has_the_recipes_settings():
    cpu, gpu = (build_spec({"task": "flatmate", "preset": name}, FLATMATE.presets) for name in ("cpu", "gpu"))
    assert (gpu.rollouts.mode, gpu.warm_start.source) == ("states", "expert")
    assert (gpu.rollouts.state_episodes, gpu.rollouts.state_turns, gpu.steps) == (12, 14, 30)
    assert (gpu.sampling.max_prompt_tokens, gpu.sampling.max_reply_tokens) == (1536, 160)
    assert (gpu.lora.dropout, gpu.lora.target_modules, gpu.grpo.learning_rate) == (0.05, [], 1e-5)
    # A decoding option here, such as no_repeat_ngram_size, would apply to training alone.
    assert cpu.trl == gpu.trl == {}


@pytest.mark.slow
@pytest.mark.parametrize("simulator", [FlatmateSimulator, pytest.param(OtherServer, marks=pytest.mark.slow)])
def test_an_evaluation_against_an_endpoint_passes_the_preflight(home, simulator):
    with serve_simulator(simulator, max_sessions=4) as url:
        options = ["--endpoint", url, "--policy", "expert", "--set", "endpoint_check_seconds=300", "--wait"]
        run = command_json(home, "eval", "flatmate", *options, "--set", "evaluation.episodes=4")
    assert run["status"] == "succeeded"
    preflight = run["preflight"]
    assert [each for each in preflight["findings"] if each["severity"] != "note"] == []
    assert preflight.items() >= {"replayable": True, "seed_picks_case": True, "max_sessions": 4}.items()
    (policy,) = command_json(home, "compare", run["id"])["policies"]
    assert (policy["scored"], policy["success_rate"]) == (4, 1)
