"""The flat-share task's rewards, for one move and for a whole episode."""

import json
import pickle
import random
from dataclasses import replace
from itertools import count

import pytest
from support.bundled import bundled_runner
from support.flatmate import (
    EXPERT,
    FIRST_OF_KIND,
    ManualEpisode,
    OtherServer,
    expert,
    expert_episodes,
    play_one_move,
    states_of,
    stored_state_scenario,
)
from support.rollouts import BatchedPolicy

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import draw_case
from rollboard.backend.envs.tasks.flatmate.contract import MULTI, SINGLE
from rollboard.backend.envs.tasks.flatmate.prompt import call, say
from rollboard.backend.envs.tasks.flatmate.simulator import MAX_STEPS, FlatmateSimulator
from rollboard.backend.envs.tasks.flatmate.situation import read_situation
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.rollouts.policies.scripted import seeded_policy
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.pool import Pool


def wrong_moves(scenario, observation):
    """Legal, but neither the right step nor a part of it."""
    right, now, case = (
        json.loads(expert(observation)),
        read_situation(observation),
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


@pytest.mark.slow
def test_the_right_move_clearly_beats_wrong_ones_in_every_state_that_the_expert_visits():
    rng = random.Random(0)
    for episode in expert_episodes():
        scenario, env = episode.scenario, ManualEpisode(episode.scenario)
        for number, (observation, turn) in enumerate(zip(states_of(episode), episode.turns, strict=True)):
            moves = sorted(wrong_moves(scenario, observation))
            # Every wrong move on two cases of each kind, and a few on each of the others.
            for reply in moves if scenario.seed < 8 else rng.sample(moves, 2):
                copy = pickle.loads(pickle.dumps(env.simulator))
                result = copy.step(copy.action_type(**FLATMATE.parse(reply)))
                assert result.reward <= turn.reward - 0.5, (scenario, number, reply)
            env.step(turn.action)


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
    env = ManualEpisode(FIRST_OF_KIND[MULTI]).until(before)
    episode = play_one_move(env, reply or expert(env.observation))
    assert (episode.rewards["format"], episode.rewards["transition"]) == pytest.approx(rewards)


def test_the_transition_is_clipped_and_counts_only_what_is_new():
    env = ManualEpisode(FIRST_OF_KIND[SINGLE]).until("book_")
    assert play_one_move(env, expert(env.observation)).rewards["transition"] == 2
    env = ManualEpisode(FIRST_OF_KIND[SINGLE], [call("search_posts")])
    assert play_one_move(env, call("search_posts")).rewards["transition"] == pytest.approx(-0.35)
    env = ManualEpisode(FIRST_OF_KIND[SINGLE], simulator=OtherServer).until("book_")
    finishing = play_one_move(env, expert(env.observation), replace(FLATMATE, simulator=OtherServer))
    assert finishing.rewards["transition"] == pytest.approx(0.1 + 0.15 + 1 + 0.5)


def test_a_null_reward_leaves_a_move_unscored():
    class Unpaid(FlatmateSimulator):
        def step(self, action):
            return replace(super().step(action), reward=None)

    episode = play_one_move(
        ManualEpisode(FIRST_OF_KIND[SINGLE]), say("Hello"), replace(FLATMATE, simulator=Unpaid)
    )
    assert (episode.stop_reason, episode.reward) == ("grader_error", None)


def test_a_fallbacks_move_is_not_credited_to_the_policy():
    env = ManualEpisode(FIRST_OF_KIND[SINGLE]).until("book_")
    assert play_one_move(env, "no idea", fallback=EXPERT).rewards == {"format": -1, "transition": 0}
    stumbling = FunctionPolicy(
        lambda request: "no idea" if request.turn == 3 else expert(request.observation)
    )
    with bundled_runner(FLATMATE, fallback=EXPERT) as rollout_runner:
        (episode,) = rollout_runner.play(stumbling, [FIRST_OF_KIND[SINGLE]])
    assert (episode.outcome, episode.success) == ("invalid", True)
    assert episode.reward == pytest.approx(expert_episodes()[0].reward - 1)


def test_replies_beyond_a_servers_four_sessions_are_scored_like_the_rest(tmp_path):
    env = ManualEpisode(FIRST_OF_KIND[SINGLE]).until("search_")
    numbers = count()
    policy = FunctionPolicy(lambda _: call("search_posts", note=next(numbers)))
    with serve_simulator(FlatmateSimulator, max_sessions=4) as url:
        rollout_runner = EnvRolloutRunner(FLATMATE, Pool(Endpoint(url), Slots(tmp_path, 4), replays=True))
        episodes = rollout_runner.play(BatchedPolicy(policy), [stored_state_scenario(env)] * 12)
    assert [each.reward for each in episodes] == pytest.approx([0.9] * 12)


def test_the_states_of_the_recipes_twelve_episodes_are_nearly_all_distinct():
    states = [FLATMATE.fingerprint(each) for episode in expert_episodes()[:12] for each in states_of(episode)]
    assert len(set(states)) > 0.95 * len(states) > 108


def test_chatter_earns_nothing_from_our_environment_and_cannot_go_on_for_ever():
    env = ManualEpisode(FIRST_OF_KIND[SINGLE])
    everything = "confirm which budget diet areas occupation visit_availability"
    results = [env.step(FLATMATE.parse(say(f"{everything} {number}"))) for number in range(MAX_STEPS)]
    assert max(each.reward for each in results[1:]) < 0
    assert results[99].observation["total_reward"] < 0 < expert_episodes()[0].observation["total_reward"]
    assert [each.done for each in results[-2:]] == [False, True]


@pytest.mark.slow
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
    with bundled_runner(task) as rollout_runner:
        solving = rollout_runner.play(EXPERT, FLATMATE.held_out)
        played = {
            name: rollout_runner.play(seeded_policy(write, 0), scenarios) for name, write in writers.items()
        }
    assert all(each.success for each in solving)
    assert {each.outcome for name in writers if name != "invalid" for each in played[name]} == {"scored"}
    assert {each.stop_reason for each in played["junk"] + played["empty"]} == {"turn_limit"}
    rewards = {name: [each.reward for each in episodes] for name, episodes in played.items()}
    assert max(map(max, rewards.values())) < min(each.reward for each in solving) - 1
    assert min(rewards["nearly"]) > 0 > max(rewards["junk"] + rewards["empty"])
    giving_up = rewards["repeating"] + rewards["quitting"] + rewards["invalid"]
    assert max(giving_up) < min(rewards["junk"] + rewards["random"])


def test_each_step_towards_the_goal_adds_credit():
    for episode in expert_episodes()[:4]:
        parts = [
            episode.model_copy(update={"turns": episode.turns[:end]}) for end in range(len(episode.turns))
        ]
        credit = [FLATMATE.rewards["progress"](each) for each in (*parts, episode)]
        assert (credit[0], credit[-1], credit) == (0, 1, sorted(credit))
        assert len(set(credit)) >= 10
