"""Sharing a server's few sessions, and giving a group one case."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from support.faulty_server import Corridor, FaultyServer, Quiz
from support.processes import wait_until
from support.rollouts import BatchedPolicy, action_policy, make_runner, preflight

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.openenv.client import Endpoint, OpenEnvSession
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.sessions import retrying_env


def true_return(episode):
    """Compute the episode's reward with no server."""
    corridor = Corridor()
    corridor.reset(episode.scenario.seed)
    return sum(corridor.step(turn.action)[1] for turn in episode.turns)


def groups(runner, size=16, count=2):
    return [scenario for scenario in runner.task.train[:count] for _ in range(size)]


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("cap", [1, 3])
def test_a_group_of_16_gets_its_true_scores_within_the_cap(home, cap, replay):
    with FaultyServer(Corridor, cap) as server:
        runner = make_runner(home, server.url, endpoint_replay=replay)
        server.counts.clear()
        policy = BatchedPolicy(scripted_policy("random", runner.task, 0))
        episodes = runner.play(policy, groups(runner))
    assert [each.reward for each in episodes] == [true_return(each) for each in episodes]
    assert len({each.reward for each in episodes}) > 8
    assert server.counts["full"] == 0
    assert policy.sizes[0] == (32 if replay else cap), "replays give a model the whole batch"


@pytest.mark.parametrize(("replay", "steps"), [(True, 2), (False, 16)])
def test_equal_replies_are_scored_once_where_the_server_replays(home, replay, steps):
    answers = itertools.cycle(["0", "7"])
    with FaultyServer(Quiz, cap=1) as server:
        runner = make_runner(home, server.url, endpoint_replay=replay)
        server.counts.clear()
        policy = BatchedPolicy(FunctionPolicy(lambda _: json.dumps({"answer": next(answers)})))
        episodes = runner.play(policy, groups(runner, count=1))
    assert [each.reward for each in episodes] == [1, 0] * 8
    assert server.counts["step"] == steps


@pytest.mark.parametrize(("group_size", "cap"), [(4, 16), (16, 32)])
def test_episodes_that_wait_for_an_equal_action_hold_up_no_other_action(home, group_size, cap):
    all_in_flight = threading.Barrier(16, timeout=10)  # Two actions in each of eight cases.

    class Gated(Quiz):
        def step(self, action):
            with suppress(threading.BrokenBarrierError):
                all_in_flight.wait()
            return super().step(action)

    def answer(request):
        """Right on even tries, and in other words at each."""
        number = 2 * int(request.observation["question"][14:-1]) + request.repeat % 2
        return f"Try {request.repeat}: {json.dumps({'answer': str(number)})}"

    with FaultyServer(Quiz, cap) as server:
        runner = make_runner(home, server.url)
        server.environment = Gated
        server.counts.clear()
        episodes = runner.play(BatchedPolicy(FunctionPolicy(answer)), groups(runner, group_size, count=8))
    assert not all_in_flight.broken
    assert [each.reward for each in episodes] == [1, 0] * 4 * group_size
    assert (server.counts["step"], server.counts["full"]) == (16, 0)


def test_equal_replies_are_each_scored_where_the_server_does_not_replay(home):
    draws = itertools.count()

    class Lottery(Quiz):
        def step(self, action):
            return {}, next(draws), True

    with FaultyServer(Lottery, cap=2) as server:
        runner = make_runner(home, server.url)
        episodes = runner.play(BatchedPolicy(action_policy({"answer": "1"})), groups(runner, count=1))
    assert len({each.reward for each in episodes}) == 16


@pytest.mark.parametrize("replay", [True, False])
def test_two_runs_share_the_cap_and_neither_is_refused(home, replay):
    with FaultyServer(Corridor, cap=2) as server, ThreadPoolExecutor() as threads:
        # One server under two names.
        runners = [
            make_runner(home, url, endpoint_replay=replay)
            for url in (server.url, server.url.replace("http://127.0.0.1", "localhost"))
        ]
        server.counts.clear()
        plays = [
            threads.submit(each.play, BatchedPolicy(scripted_policy("random", each.task, 0)), groups(each, 8))
            for each in runners
        ]
        episodes = [episode for play in plays for episode in play.result()]
    assert [each.reward for each in episodes] == [true_return(each) for each in episodes]
    assert server.counts["full"] == 0


@pytest.mark.parametrize("replay", [True, False])
def test_sessions_that_another_client_holds_cost_no_episode(home, replay):
    with FaultyServer(Corridor, cap=3) as server:
        runner = make_runner(home, server.url, endpoint_replay=replay)
        with closing(OpenEnvSession(Endpoint(server.url))), closing(OpenEnvSession(Endpoint(server.url))):
            wait_until(lambda: len(server.active) == 2)
            episodes = runner.play(
                BatchedPolicy(scripted_policy("random", runner.task, 0)), groups(runner, 4)
            )
    assert [each.reward for each in episodes] == [true_return(each) for each in episodes]


def test_the_first_done_ends_an_episode_though_the_server_would_go_on(home):
    with FaultyServer(Corridor, cap=1) as server:
        runner = make_runner(home, server.url)
        (episode,) = runner.play(action_policy({"move": "quit"}, {"move": "right"}), runner.task.train[:1])
    assert (len(episode.turns), episode.stop_reason, episode.reward) == (
        1,
        "done",
        Corridor.reward(0, ["quit"]),
    )


def test_a_slot_goes_to_whoever_waits(tmp_path):
    slots = Slots(tmp_path, 1)
    held = slots.try_acquire()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(slots.acquire, lambda: False)
        wait_until(slots.has_waiter)
        held.close()
        assert slots.try_acquire() is None
        waiter.result().close()
    assert not slots.in_use()


def seed_ignoring_quiz(cases):
    rng = random.Random(0)

    class Shuffled(Quiz):
        def reset(self, **_):
            return super().reset(rng.randrange(cases))

    return Shuffled


@pytest.mark.parametrize("cap", [1, 4])
def test_a_group_shares_one_case_on_a_server_that_ignores_seeds(home, cap):
    def solve(request):
        return json.dumps({"answer": str(2 * int(request.observation["question"][14:-1]))})

    with FaultyServer(seed_ignoring_quiz(6), cap) as server:
        runner = make_runner(home, server.url)
        episodes = runner.play(BatchedPolicy(FunctionPolicy(solve)), groups(runner, 8, count=4))
    cases = [{each.first_observation["question"] for each in episodes[n : n + 8]} for n in range(0, 32, 8)]
    assert [len(each) for each in cases] == [1] * 4
    assert len(set.union(*cases)) > 1
    assert {each.reward for each in episodes} == {1}


def test_a_case_that_never_comes_back_is_unscored_after_bounded_resets(home):
    with FaultyServer(seed_ignoring_quiz(6)) as server:
        runner = make_runner(home, server.url)
        server.environment = seed_ignoring_quiz(10**9)
        server.counts.clear()
        first, second = runner.play(action_policy({"answer": "x"}), groups(runner, 2, count=1))
    assert (first.reward, second.reward) == (0, None)
    assert "ignores the seed" in second.error
    assert server.counts["reset"] == 1 + 2 * 200


def test_clocks_and_ids_do_not_make_cases_differ(home):
    class Stamped(Quiz):
        def reset(self, **arguments):
            return {**super().reset(**arguments), "episode_id": random.random(), "tick": time.time()}

    with FaultyServer(Stamped) as server:
        refused = preflight(home, server.url)
        allowed = preflight(home, server.url, {"unstable_fields": ["tick"]})
    assert "(in tick)" in refused.blocking_findings("train")
    assert (allowed.replayable, allowed.can_train) == (True, True)


def test_a_session_that_sat_idle_is_not_trusted(home, monkeypatch):
    """A server with an idle time-out answers on from a closed environment."""
    expired = []

    class Expiring(Corridor):
        def reset(self, **arguments):
            self.born = len(expired)
            return super().reset(**arguments)

        def step(self, action):
            return super().step(action) if self.born == len(expired) else ({}, 0, True)

    def think_for_long(_):
        time.sleep(0.5)
        expired.append(True)
        return '{"move": "right"}'

    monkeypatch.setattr(retrying_env, "TRUSTED_IDLE_SECONDS", 0.1)
    with FaultyServer(Expiring) as server:
        runner = make_runner(home, server.url)
        (episode,) = runner.play(FunctionPolicy(think_for_long), runner.task.train[1:2])
    assert (len(episode.turns), episode.reward) == (2, true_return(episode))
