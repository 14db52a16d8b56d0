"""Reading the flat-share task's replies and observations, whatever they hold."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flatmate import (
    FIRST_OF_KIND,
    ManualEpisode,
    expert,
    expert_episodes,
    replies_of,
    states_of,
)

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn, require_sendable
from rollboard.backend.envs.environment import HungUp, InvalidAction, Refusal
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import draw_case
from rollboard.backend.envs.tasks.flatmate.contract import KINDS, MULTI
from rollboard.backend.envs.tasks.flatmate.prompt import call, say
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.runner import next_request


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
    env = ManualEpisode(FIRST_OF_KIND[KINDS[kind]], replies_of(expert_episodes()[kind])[:turns])
    for reply in replies:
        if env.episode.stop_reason is None:
            require_sendable(env.play(reply).observation)
            assert all(abs(each(env.episode)) <= 2 for each in FLATMATE.move_rewards.values())
    assert env.finish().outcome != "unscored"


@settings(max_examples=150)
@given(st.integers(0, 3), st.integers(0, 12), st.data())
def test_no_observation_crashes_anything(kind, turn, data):
    states = states_of(expert_episodes()[kind])
    observation = dict(states[turn % len(states)])
    names = st.sampled_from(sorted(observation.keys() - {"status"}))
    for name in data.draw(st.sets(names, max_size=3)):
        del observation[name]
    observation |= data.draw(st.dictionaries(names, JSON, max_size=3))
    for write in (FLATMATE.random_reply, FLATMATE.empty_reply, lambda *_: expert(observation)):
        assert FLATMATE.parse(write(observation, random.Random(0)))
    turns = [Turn(prompt=[], reply=Reply(text=""), observation=observation, reward=0)]
    episode = Episode(scenario=FIRST_OF_KIND[KINDS[kind]], turns=turns)
    grade(FLATMATE, episode)
    assert (
        next_request(FLATMATE, episode) and FLATMATE.fingerprint(observation) and episode.outcome == "scored"
    )


def test_another_kind_of_server_is_named_as_the_cause():
    episode = Episode(scenario=Scenario(name="any", seed=0), first_observation={"caller": "Hello"})
    assert next_request(FLATMATE, episode) is None
    assert "no field 'status'" in episode.error
