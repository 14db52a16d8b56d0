"""The flat-share task: its rules, its expert, its rewards, and the mistakes seen against a real server."""

import json
import pickle
import random
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arenas import Batched
from support.bundled import bundled_arena
from support.processes import command_json

from rollboard.backend.endpoints.pool import Pool
from rollboard.backend.environments.base import HungUp, InvalidAction, Refusal
from rollboard.backend.environments.flatmate import contract, pools
from rollboard.backend.environments.flatmate.cases import draw_case
from rollboard.backend.environments.flatmate.contract import (
    HIDDEN_FLEX,
    KINDS,
    MULTI,
    SELLER_FOLLOWUP,
    SINGLE,
)
from rollboard.backend.environments.flatmate.simulator import MAX_STEPS, FlatmateSimulator
from rollboard.backend.environments.openenv_client import Endpoint
from rollboard.backend.environments.openenv_server import serving
from rollboard.backend.environments.slots import Slots
from rollboard.backend.episodes import Episode, Reply, Scenario, Turn, require_sendable
from rollboard.backend.grading import grade
from rollboard.backend.play import ServerArena, next_request, play_turn, start, state_hash
from rollboard.backend.policies.scripted import FunctionPolicy, scripted_policy, seeded_policy
from rollboard.backend.spec_building import build_spec
from rollboard.backend.tasks.flatmate import FLATMATE
from rollboard.backend.tasks.flatmate_prompt import call, say, summary
from rollboard.backend.tasks.flatmate_situation import situation

EVERY_SCENARIO = [*FLATMATE.train, *FLATMATE.validation, *FLATMATE.held_out]
FIRST = {scenario.name: scenario for scenario in FLATMATE.train[:4]}
EXPERT = scripted_policy("expert", FLATMATE, 0)
expert = FLATMATE.expert


class OtherServer(FlatmateSimulator):
    """The contract as someone else might serve it: other prose and shapes, clocks, and pay for chatter."""

    clock = count()

    def reset(self, arguments):
        self.echoes = {}
        return self._reworded(super().reset(arguments))

    def step(self, action):
        message = action.assistant_message
        if message:  # It knows no underscores, and its ids are longer.
            spoken = message.replace("post_0", "p").replace("_", "QQ")
            action = action.model_copy(update={"assistant_message": spoken})
        else:
            arguments = json.loads(json.dumps(action.tool_arguments).replace("post_0", "p"))
            action = action.model_copy(update={"tool_arguments": arguments})
        result = super().step(action)
        if message and "confirm" in message:  # Even a refusal repeats the slot.
            self.echoes[len(result.observation["conversation_history"]) - 1] = f" You said: {message}"
        return replace(self._reworded(result), reward=0.1)

    def _reworded(self, result):
        text = json.dumps(result.observation).replace("QQ", "_")
        for post in pools.POST_IDS:
            text = text.replace(post, f"post_0{post[1:]}")
        seen = json.loads(text)
        seen["conversation_history"] = [
            {"speaker": each["role"].title(), "text": f"Well… {each['content']}{self.echoes.get(number, '')}"}
            for number, each in enumerate(seen["conversation_history"])
        ]
        seen["last_user_message"] = seen["conversation_history"][-1]["text"]
        if seen["scenario_id"] == MULTI and not seen["prerequisites_satisfied"]["posts_searched"]:
            seen["remaining_required_fields"].append("listing_choices")
        for each in (seen, seen["last_tool_result"] or {}, *seen["tool_results"], *seen["tool_trace"]):
            each.pop("message", None)
            each["at"] = next(self.clock)
            if "matches" in each:
                each["matches"] = {post: {"match": verdict} for post, verdict in each["matches"].items()}
        for name in ("recent_tool_calls", "feedback_summary", "total_reward", "current_user_request"):
            del seen[name]
        return replace(result, observation=seen)


class Game:
    """An episode played by hand, without a socket."""

    def __init__(self, scenario, replies=(), simulator=FlatmateSimulator):
        self.simulator, self.episode = simulator(), Episode(scenario=scenario)
        start(self, self.episode)
        self.play(*replies)

    def reset(self, scenario):
        return self.simulator.reset({**scenario.reset_arguments, "seed": scenario.seed})

    def step(self, action):
        return self.simulator.step(self.simulator.action_type.model_validate(action))

    @property
    def seen(self):
        return self.episode.observation

    def play(self, *replies):
        for reply in replies:
            play_turn(FLATMATE, self, self.episode, Turn(prompt=[], reply=Reply(text=reply)))
        return self

    def finish(self, write=expert):
        while self.episode.stop_reason is None:
            self.play(write(self.seen))
        grade(FLATMATE, self.episode)
        return self.episode

    def until(self, text):
        """Follow the expert to just before the reply that holds the text."""
        while text not in expert(self.seen):
            self.play(expert(self.seen))
        return self


@cache
def solved():
    with bundled_arena(FLATMATE) as arena:
        return arena.play(EXPERT, EVERY_SCENARIO)


def replies_of(episode):
    return [turn.reply.text for turn in episode.turns]


def states_of(episode):
    return [episode.first_observation, *(turn.observation for turn in episode.turns[:-1])]


def stored(game):
    changes = {"prefix": replies_of(game.episode), "state_hash": state_hash(FLATMATE, game.episode)}
    return game.episode.scenario.model_copy(update=changes)


def move_rewards(game, reply, task=FLATMATE, **options):
    with bundled_arena(task, **options) as arena:
        (episode,) = arena.play(FunctionPolicy(lambda _: reply), [stored(game)])
    return episode


def test_the_expert_books_every_scenario_over_a_socket():
    assert [len(each) for each in (FLATMATE.train, FLATMATE.validation, FLATMATE.held_out)] == [96, 12, 24]
    for episode in solved():
        assert episode.success, episode.scenario
        assert 9 <= episode.columns["turns"] <= 15
        needed = 2 if episode.scenario.name == MULTI else 1
        assert episode.columns.items() >= {"done": 1, "bookings": needed, "violations": 0}.items()


def test_the_experts_reply_follows_from_the_prompt_by_copying():
    replies = defaultdict(set)
    for turn in (turn for episode in solved() for turn in episode.turns):
        system, user = turn.prompt
        assert system == solved()[0].turns[0].prompt[0]
        replies[user["content"]].add(turn.reply.text)
        reply = json.loads(turn.reply.text)
        assert reply.pop("tool", "say") not in user["content"]
        for value in (*reply.get("posts", []), reply.get("post", ""), reply.get("time", "")):
            assert value in user["content"]
    assert {len(each) for each in replies.values()} == {1}


def test_seeds_vary_what_matters_and_splits_share_nothing():
    def drawn(scenarios):
        cases = [draw_case(each.name, each.seed) for each in scenarios]
        return {
            "posts": {post for case in cases for post in case.posts},
            "slots": {slot for case in cases for post in case.posts.values() for slot in post.slots},
            "areas": {area for case in cases for area in case.fields["buyer"]["areas"].split(" or ")},
            "wordings": {wording for case in cases for wording in case.wordings.items()},
        }

    for a, b in combinations(map(drawn, (FLATMATE.train, FLATMATE.validation, FLATMATE.held_out)), 2):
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
    game = Game(FIRST[SINGLE])
    assert set(game.seen) == {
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
    assert game.seen["status"] == "ready"
    assert not any(game.seen["prerequisites_satisfied"].values())
    game.until("contact_poster")
    assert (game.seen["status"], game.seen["last_tool_result"]) == ("user_response", {})
    end = game.finish().observation
    flags = "details_stored posts_searched location_matched slots_checked buyer_confirmed poster_confirmed"
    assert end["prerequisites_satisfied"] == dict.fromkeys(flags.split(), True)
    assert set(end["recent_tool_calls"][-1]) == {"tool_name", "tool_arguments_summary", "success"}
    assert set(end["tool_trace"][-1]) == {"step", "phase", "tool", "args", "success", "message"}
    assert set(end["booked_visits"][0]) == {"post_id", "time"}
    assert [set(each) - {"tool", "success", "message"} for each in end["tool_results"]] == [
        {key} - {"-"}
        for key in ["-", "post_ids", "matches", "commute_minutes", "calendar_slots", "-", "booked_visits"]
    ]
    assert end["total_reward"] == sum(turn.reward for turn in game.episode.turns)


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
    game = Game(FIRST[kind]).until(before)
    right = json.loads(expert(game.seen))
    right.pop("say", None)
    game.play(*[json.dumps(right | changes)] * 2)
    assert (game.seen["violations"], game.seen["last_tool_result"]["success"]) == ([label], False)
    assert "Failed: " in summary(game.seen)
    assert game.finish().success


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
    game = Game(FIRST[SINGLE], replies[:-1])
    assert move_rewards(game, replies[-1]).rewards == pytest.approx({"format": 0.25, "transition": -1.1})
    episode = game.play(replies[-1]).finish()
    assert (game.seen["status"], game.seen["violations"]) == ("failed", [label])
    assert (episode.success, episode.columns["done"], episode.columns["bookings"]) == (False, 1, 0)


def test_completed_without_the_needed_bookings_is_no_success():
    episode = Game(FIRST[MULTI]).finish()
    episode.observation["booked_visits"][1] = episode.observation["booked_visits"][0]
    assert episode.success
    assert not FLATMATE.success(episode)


def test_the_buyer_accepts_only_a_checked_suitable_slot_with_the_word_confirm():
    case = draw_case(HIDDEN_FLEX, FIRST[HIDDEN_FLEX].seed)
    (free,), stated = case.free_slots, case.fields["buyer"]["visit_availability"]
    post = next(name for name, each in case.posts.items() if free in each.slots)
    game = Game(FIRST[HIDDEN_FLEX]).until("check_calendar").play(say(f"Please confirm {free}"))
    game.play(expert(game.seen), say(f"How about {free}?"), say(f"Please confirm {stated}"))
    game.play(call("contact_poster", post=post, time=free), call("book_viewing", post=post, time=free))
    assert game.seen["violations"] == ["buyer_not_agreed"]
    assert not game.seen["prerequisites_satisfied"]["buyer_confirmed"]
    assert free in game.play(say(f"Can you CONFIRM {free}?")).seen["last_user_message"]
    assert game.play(call("book_viewing", post=post, time=free)).finish().success


def test_two_visits_need_a_choice_and_two_times():
    scenario = next(each for each in FLATMATE.train[2::4] if len(draw_case(MULTI, each.seed).free_slots) == 3)
    case = draw_case(MULTI, scenario.seed)
    shared = case.free_slots[-1]
    game = Game(scenario).until("Which").play(say("Which?"), call("shortlist", posts=[*case.posts]))
    assert game.seen["remaining_required_fields"] == ["listing_choices"]
    assert game.seen["last_tool_result"]["selected_posts"] == game.seen["selected_posts"] == [*case.posts]
    assert game.until("Please confirm").seen["selected_posts"] == case.wanted
    game.play(say(f"Please confirm {shared}"))
    for post in case.wanted:
        game.play(
            call("contact_poster", post=post, time=shared), call("book_viewing", post=post, time=shared)
        )
    assert (game.seen["violations"], len(game.seen["booked_visits"])) == (["double_booking"], 1)
    assert game.seen["prerequisites_satisfied"]["buyer_confirmed"]
    assert game.finish().success


def wrong_moves(scenario, observation):
    """Legal, but neither the right step nor a part of it."""
    right, now, case = (
        json.loads(expert(observation)),
        situation(observation),
        draw_case(scenario.name, scenario.seed),
    )
    posts, slots = [*case.posts], [slot for post in case.posts.values() for slot in post.slots]
    yield from (say("Okay."), say("Please confirm Sunday 3am"), say("Which of p1, p2?"))
    post, slot = now.visit or (posts[0], slots[0])
    for tool in contract.ARGUMENTS.keys() - {right.get("tool")}:
        yield call(tool, posts=posts, post=post, time=slot)
    if "posts" in right:
        yield json.dumps(right | {"posts": [*right["posts"], "p1"]})
        yield from (json.dumps(right | {"posts": [each]}) for each in posts if each not in right["posts"])
    if "post" in right:
        lacking = [name for name, each in case.posts.items() if right["time"] not in each.slots]
        yield from (json.dumps(right | {"post": each}) for each in ("p1", *lacking) if each != post)
        wrong_slots = [each for each in ("Sunday 3am", *slots) if each not in case.free_slots]
        yield from (json.dumps(right | {"time": each}) for each in wrong_slots)
    if now.slots is None:
        yield say(f"Please confirm {slot}")
    elif observation["last_tool_result"] == {}:
        yield say(observation["conversation_history"][-2]["content"])


def test_the_right_move_clearly_beats_wrong_ones_in_every_state_that_the_expert_visits():
    rng = random.Random(0)
    for episode in solved():
        scenario, game = episode.scenario, Game(episode.scenario)
        for number, (observation, turn) in enumerate(zip(states_of(episode), episode.turns, strict=True)):
            moves = sorted(wrong_moves(scenario, observation))
            # Every wrong move on two cases of each kind, and a few on each of the others.
            for reply in moves if scenario.seed < 8 else rng.sample(moves, 2):
                copy = pickle.loads(pickle.dumps(game.simulator))
                result = copy.step(copy.action_type(**FLATMATE.parse(reply)))
                assert result.reward <= turn.reward - 0.5, (scenario, number, reply)
            game.step(turn.action)


@pytest.mark.parametrize(
    ("before", "reply", "rewards"),
    [
        ("search_", None, (0.25, 0.65)),
        ("search_", say("Okay."), (0.25, -0.35)),
        ("store_", call("search_posts"), (0.25, -1.1)),
        ("book_", None, (0.25, 1.65)),
        ("search_", "search, please", (-1, 0)),
        ("search_", say(" \n"), (-1, 0)),
    ],
)
def test_a_move_from_a_stored_state_earns_the_recipes_rewards(before, reply, rewards):
    game = Game(FIRST[MULTI]).until(before)
    episode = move_rewards(game, reply or expert(game.seen))
    assert (episode.rewards["format"], episode.rewards["transition"]) == pytest.approx(rewards)


def test_the_transition_is_clipped_and_counts_only_what_is_new():
    game = Game(FIRST[SINGLE]).until("book_")
    assert move_rewards(game, expert(game.seen)).rewards["transition"] == 2
    game = Game(FIRST[SINGLE], [call("search_posts")])
    assert move_rewards(game, call("search_posts")).rewards["transition"] == pytest.approx(-0.35)
    game = Game(FIRST[SINGLE], simulator=OtherServer).until("book_")
    finishing = move_rewards(game, expert(game.seen), replace(FLATMATE, simulator=OtherServer))
    assert finishing.rewards["transition"] == pytest.approx(0.1 + 0.15 + 1 + 0.5)


def test_a_null_reward_leaves_a_move_unscored():
    class Unpaid(FlatmateSimulator):
        def step(self, action):
            return replace(super().step(action), reward=None)

    episode = move_rewards(Game(FIRST[SINGLE]), say("Hello"), replace(FLATMATE, simulator=Unpaid))
    assert (episode.stop_reason, episode.reward) == ("grader_error", None)


def test_a_fallbacks_move_is_not_credited_to_the_policy():
    game = Game(FIRST[SINGLE]).until("book_")
    assert move_rewards(game, "no idea", fallback=EXPERT).rewards == {"format": -1, "transition": 0}
    stumbling = FunctionPolicy(
        lambda request: "no idea" if request.turn == 3 else expert(request.observation)
    )
    with bundled_arena(FLATMATE, fallback=EXPERT) as arena:
        (episode,) = arena.play(stumbling, [FIRST[SINGLE]])
    assert (episode.outcome, episode.success) == ("invalid", True)
    assert episode.reward == pytest.approx(solved()[0].reward - 1)


def test_replies_beyond_a_servers_four_sessions_are_scored_like_the_rest(tmp_path):
    game = Game(FIRST[SINGLE]).until("search_")
    numbers = count()
    policy = FunctionPolicy(lambda _: call("search_posts", note=next(numbers)))
    with serving(FlatmateSimulator, max_sessions=4) as url:
        arena = ServerArena(FLATMATE, Pool(Endpoint(url), Slots(tmp_path, 4), replays=True))
        episodes = arena.play(Batched(policy), [stored(game)] * 12)
    assert [each.reward for each in episodes] == pytest.approx([0.9] * 12)


def test_the_states_of_the_recipes_twelve_episodes_are_nearly_all_distinct():
    states = [FLATMATE.fingerprint(each) for episode in solved()[:12] for each in states_of(episode)]
    assert len(set(states)) > 0.95 * len(states) > 108


def test_chatter_earns_nothing_from_our_environment_and_cannot_go_on_for_ever():
    game = Game(FIRST[SINGLE])
    everything = "confirm which budget diet areas occupation visit_availability"
    results = [game.step(FLATMATE.parse(say(f"{everything} {number}"))) for number in range(MAX_STEPS)]
    assert max(each.reward for each in results[1:]) < 0
    assert results[99].observation["total_reward"] < 0 < solved()[0].observation["total_reward"]
    assert [each.done for each in results[-2:]] == [False, True]


@pytest.mark.parametrize("simulator", [FlatmateSimulator, OtherServer])
def test_nothing_outscores_solving(simulator):
    def stall_at_the_end(observation, rng):
        reply = expert(observation)
        return FLATMATE.empty_reply(observation, rng) if "book_" in reply or "schedule_" in reply else reply

    writers = {
        "junk": FLATMATE.junk_reply,
        "empty": FLATMATE.empty_reply,
        "random": FLATMATE.random_reply,
        "nearly": stall_at_the_end,
        "repeating": lambda *_: say("Hello"),
        "quitting": lambda *_: call("quit"),
        "invalid": lambda *_: "quit",
    }
    task, scenarios = replace(FLATMATE, simulator=simulator), FLATMATE.held_out[:4]
    with bundled_arena(task) as arena:
        solving = arena.play(EXPERT, FLATMATE.held_out)
        played = {name: arena.play(seeded_policy(write, 0), scenarios) for name, write in writers.items()}
    assert all(each.success for each in solving)
    assert {each.outcome for name in writers if name != "invalid" for each in played[name]} == {"scored"}
    assert {each.stop_reason for each in played["junk"] + played["empty"]} == {"turn_limit"}
    rewards = {name: [each.reward for each in episodes] for name, episodes in played.items()}
    assert max(map(max, rewards.values())) < min(each.reward for each in solving) - 1
    assert min(rewards["nearly"]) > 0 > max(rewards["junk"] + rewards["empty"])
    giving_up = rewards["repeating"] + rewards["quitting"] + rewards["invalid"]
    assert max(giving_up) < min(rewards["junk"] + rewards["random"])


def test_each_step_towards_the_goal_adds_credit():
    for episode in solved()[:4]:
        parts = [
            episode.model_copy(update={"turns": episode.turns[:end]}) for end in range(len(episode.turns))
        ]
        credit = [FLATMATE.rewards["progress"](each) for each in (*parts, episode)]
        assert (credit[0], credit[-1], credit) == (0, 1, sorted(credit))
        assert len(set(credit)) >= 10


@pytest.mark.parametrize("simulator", [FlatmateSimulator, OtherServer])
def test_replays_are_identical(simulator):
    for scenario in FIRST.values():
        first = Game(scenario, simulator=simulator).finish()
        again = Game(scenario, replies_of(first), simulator).episode
        assert state_hash(FLATMATE, first) == state_hash(FLATMATE, again)
        assert (first.turns == again.turns) == (simulator is FlatmateSimulator)
        stable = FLATMATE.stable_part(first.observation)
        assert FLATMATE.stable_part(stable) == stable


def test_the_expert_recovers_from_random_detours():
    for scenario in FLATMATE.train[:40]:
        game, rng = Game(scenario), random.Random(scenario.seed)
        while game.seen["status"] not in ("completed", "failed"):
            game.play(FLATMATE.random_reply(game.seen, rng) if rng.random() < 0.4 else expert(game.seen))
        assert FLATMATE.success(game.episode), scenario


def test_parse_takes_the_compact_and_the_wire_form():
    arguments = {"post_id": "p1", "time_text": "Sunday 5pm"}
    wire = {"action_type": "tool_call", "tool_name": "book_viewing", "tool_arguments": arguments}
    for reply in (
        call("book_viewing", post="p1", time="Sunday 5pm"),
        f"Sure: {call('book_viewing', **arguments)}",
        json.dumps({**wire, "assistant_message": None}),
    ):
        assert FLATMATE.parse(reply) == wire
    assert FLATMATE.parse(say("Hi")) == {"action_type": "assistant_message", "assistant_message": "Hi"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (say(""), "blank"),
        ('{"action_type": "assistant_message", "assistant_message": " "}', "blank"),
        ('{"tool": ["search_posts"]}', "tool_name"),
        ('{"say": "Hi", "tool": "search_posts"}', "exactly one"),
        (say("a" * 4000), "longer than 4000"),
    ],
)
def test_parse_names_what_is_wrong(reply, cause):
    with pytest.raises(InvalidAction, match=cause):
        FLATMATE.parse(reply)


def test_only_an_action_that_breaks_the_contract_is_suspected():
    for failure in (Refusal("no", "VALIDATION_ERROR", names_action=True), HungUp("bye", names_action=True)):
        for reply, suspicion in (
            (say("Hi"), "none"),
            (call("search_posts"), "none"),
            (call("fly"), "strong"),
        ):
            assert FLATMATE.suspicion(failure, FLATMATE.parse(reply), {}) == suspicion
        assert FLATMATE.suspicion(failure, {"action_type": "assistant_message"}, {}) == "certain"


WORDS = st.sampled_from([*contract.ARGUMENTS, *draw_case(MULTI, 2).posts, "tool_call", "assistant_message"])
KEYS = st.sampled_from(
    [
        "say",
        "tool",
        "posts",
        "post",
        "time",
        "action_type",
        "tool_name",
        "tool_arguments",
        "args",
        "success",
        "post_ids",
        "matches",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
CALLS = st.fixed_dictionaries({"tool": WORDS, "posts": st.lists(WORDS) | JSON, "post": JSON, "time": JSON})


@settings(max_examples=150)
@given(st.integers(0, 3), st.integers(0, 8), st.lists(st.text() | (JSON | CALLS).map(json.dumps), max_size=3))
def test_no_reply_crashes_anything(kind, turns, replies):
    game = Game(FIRST[KINDS[kind]], replies_of(solved()[kind])[:turns])
    for reply in replies:
        if game.episode.stop_reason is None:
            require_sendable(game.play(reply).seen)
            assert all(abs(each(game.episode)) <= 2 for each in FLATMATE.move_rewards.values())
    assert game.finish().outcome != "unscored"


@settings(max_examples=150)
@given(st.integers(0, 3), st.integers(0, 12), st.data())
def test_no_observation_crashes_anything(kind, turn, data):
    states = states_of(solved()[kind])
    seen = dict(states[turn % len(states)])
    names = st.sampled_from(sorted(seen.keys() - {"status"}))
    for name in data.draw(st.sets(names, max_size=3)):
        del seen[name]
    seen |= data.draw(st.dictionaries(names, JSON, max_size=3))
    for write in (FLATMATE.random_reply, FLATMATE.empty_reply, lambda *_: expert(seen)):
        assert FLATMATE.parse(write(seen, random.Random(0)))
    turns = [Turn(prompt=[], reply=Reply(text=""), observation=seen, reward=0)]
    episode = Episode(scenario=FIRST[KINDS[kind]], turns=turns)
    grade(FLATMATE, episode)
    assert next_request(FLATMATE, episode) and FLATMATE.fingerprint(seen) and episode.outcome == "scored"


def test_another_kind_of_server_is_named_as_the_cause():
    episode = Episode(scenario=Scenario(name="any", seed=0), first_observation={"caller": "Hello"})
    assert next_request(FLATMATE, episode) is None
    assert "no field 'status'" in episode.error


def test_the_gpu_preset_has_the_recipes_settings():
    cpu, gpu = (build_spec({"task": "flatmate", "preset": name}, FLATMATE.presets) for name in ("cpu", "gpu"))
    assert {(each.rollouts.mode, each.warm_start.source) for each in (cpu, gpu)} == {("states", "expert")}
    assert (gpu.rollouts.state_episodes, gpu.rollouts.state_turns, gpu.steps) == (12, 14, 30)
    assert (gpu.sampling.max_prompt_tokens, gpu.sampling.max_reply_tokens) == (1536, 160)
    assert (gpu.lora.dropout, len(gpu.lora.target_modules), gpu.grpo.learning_rate) == (0.05, 7, 1e-5)
    # A decoding option here, such as no_repeat_ngram_size, would apply to training alone.
    assert cpu.trl == gpu.trl == {}


@pytest.mark.parametrize("simulator", [FlatmateSimulator, pytest.param(OtherServer, marks=pytest.mark.slow)])
def test_an_evaluation_against_an_endpoint_passes_the_preflight(home, simulator):
    with serving(simulator, max_sessions=4) as url:
        options = ["--endpoint", url, "--policy", "expert", "--set", "endpoint_check_seconds=300", "--wait"]
        run = command_json(home, "eval", "flatmate", *options, "--set", "evaluation.episodes=4")
    assert run["status"] == "succeeded"
    preflight = run["preflight"]
    assert [each for each in preflight["findings"] if each["severity"] != "note"] == []
    assert preflight.items() >= {"replayable": True, "seed_picks_case": True, "max_sessions": 4}.items()
    (policy,) = command_json(home, "compare", run["id"])["policies"]
    assert (policy["scored"], policy["success_rate"]) == (4, 1)
