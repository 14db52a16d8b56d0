"""Drops, time-outs, refusals and restarts: none becomes a reward, and a rejected action is none of them."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faulty_server import FAULTS, Answer, Corridor, FaultyServer, Quiz
from support.processes import wait_until
from support.rollouts import BatchedPolicy, action_policy, make_runner
from support.servers import error

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.sessions import lease, outages, retrying_env
from rollboard.backend.rollouts.sessions.outages import OutageWatch, ServerGone

RIGHT, LEFT, QUIT = ({"move": move} for move in ("right", "left", "quit"))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retrying_env, "FIRST_BACKOFF_SECONDS", 0.002)
    monkeypatch.setattr(outages, "_FIRST_PROBE_SECONDS", 0.01)
    monkeypatch.setattr(lease, "_FULL_SECONDS", 0.3)


def results(episodes):
    return [(each.outcome, each.reward, [turn.observation for turn in each.turns]) for each in episodes]


def test_no_kind_of_fault_changes_an_episode(home):
    settings = {"evaluation": {"episodes": 200}, "endpoint_timeout_seconds": 0.5, "endpoint_sessions": 16}
    with FaultyServer(Corridor, delay=0.7) as server:
        runner = make_runner(home, server.url, {"max_turns": 4}, OutageWatch(60), **settings)
        policy = scripted_policy("random", runner.task, 0)
        clean = runner.play(policy, runner.task.held_out)
        server.fault_share = 0.3
        faulty = runner.play(policy, runner.task.held_out)
    assert len({each.reward for each in clean}) > 100
    assert all(server.counts[fault] >= 1 for fault in FAULTS), server.counts
    differing = [
        after for before, after in zip(results(clean), results(faulty), strict=True) if before != after
    ]
    assert {outcome for outcome, *_ in differing} <= {"unscored"}
    assert len(differing) <= 3, "retries save nearly all"


@pytest.mark.parametrize("cap", [1, 4])
def test_a_batch_that_shares_moves_survives_half_its_connections_failing(home, cap):
    with FaultyServer(Corridor, cap, delay=0.01) as server:
        runner = make_runner(home, server.url, {"max_turns": 4}, endpoint_retries=2)
        policy, scenarios = (
            BatchedPolicy(scripted_policy("random", runner.task, 0)),
            list(runner.task.train[:6]) * 8,
        )
        clean = results(runner.play(policy, scenarios))
        server.fault_share = 0.5
        faulty = runner.play(policy, scenarios)
    scored = [
        (before, after) for before, after in zip(clean, results(faulty), strict=True) if after[1] is not None
    ]
    assert len(scored) > 8
    assert all(before == after for before, after in scored)
    assert all((each.rewards, each.success) == ({}, None) for each in faulty if each.reward is None)


def test_a_step_is_never_sent_twice_to_a_session(home):
    drops = []

    class DropsOnce(Corridor):
        def step(self, action):
            result = super().step(action)
            if len(self.path) == 2 and drops and drops.pop():
                raise Answer()  # It has stepped, and its answer never comes.
            return result

    with FaultyServer(DropsOnce) as server:
        runner = make_runner(home, server.url, endpoint_timeout_seconds=0.5)
        clean = runner.play(action_policy(RIGHT), runner.task.train[2:3])
        drops.append(True)
        retried = runner.play(action_policy(RIGHT), runner.task.train[2:3])
    assert not drops
    assert results(retried) == results(clean)
    assert runner.pool.endpoint.traffic.take_metrics()["environment/errors"] >= 1


def test_a_replay_that_goes_another_way_is_unscored(home):
    broken = []

    class Fickle(Corridor):
        def step(self, action):
            observation, reward, done = super().step(action)
            if broken and len(self.path) == 2:
                broken.append(True)
                raise Answer(error("EXECUTION_ERROR"))
            return observation, reward + len(broken), done

    with FaultyServer(Fickle) as server:
        runner = make_runner(home, server.url)
        broken.append(True)
        (episode,) = runner.play(action_policy(RIGHT), runner.task.train[2:3])
    assert (episode.reward, episode.error) == (None, "Turn 1 went another way when it was replayed.")


def corridor_refusing_left(answer):
    class Refusing(Corridor):
        def step(self, action):
            if action == LEFT:
                raise answer
            return super().step(action)

    return Refusing


def validation_error(**problem):
    return error("VALIDATION_ERROR", "Invalid message", errors=[{"msg": "no", **problem}])


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (Answer(validation_error(loc=["move"], input="left")), "invalid"),
        (Answer(validation_error(loc=[], input=LEFT)), "invalid"),
        (Answer(error("SESSION_ERROR", "Error serializing to JSON: ValueError"), close=True), "invalid"),
        (Answer(error("SESSION_ERROR", "not allowed"), close=True), "invalid"),
        (Answer(close=True), "invalid"),
        (Answer(close=1008), "invalid"),
        (Answer(error("INVALID_ACTION"), close=True), "invalid"),
        (Answer(close=1011), "unscored"),
        (
            Answer(validation_error(loc=["move"], input="left", type="enum")),
            "unscored",
        ),  # The schema allows it.
        (Answer(validation_error(loc=["position"], input=None)), "unscored"),
        (Answer(validation_error(loc=["goal"], type="missing", input={"room": 1})), "unscored"),
        (Answer(error("EXECUTION_ERROR", "'key'")), "unscored"),
        (Answer(error("UNKNOWN_TYPE")), "unscored"),
        (Answer(error("INVALID_JSON")), "unscored"),
    ],
)
def test_a_rejected_action_is_invalid_and_a_servers_own_error_is_not(home, answer, outcome):
    reported = []
    with FaultyServer(corridor_refusing_left(answer), cap=1) as server:
        runner = make_runner(home, server.url, watch=OutageWatch(60, reported.append))
        refused, after = (
            runner.play(policy, runner.task.train[2:3])[0]
            for policy in (action_policy(RIGHT, LEFT), action_policy(RIGHT))
        )
    earned = Corridor.reward(2, ["right"]) - 1 if outcome == "invalid" else None
    assert (refused.outcome, refused.reward) == (outcome, earned)
    assert (after.outcome, reported) == ("scored", [])


def test_raising_counts_against_the_policy_only_when_declared_or_unlisted(home):
    class Listing(corridor_refusing_left(Answer(error("EXECUTION_ERROR", "illegal move")))):
        def observe(self):
            return {"legal_actions": ["right", "quit"] if self.seed else []}

    with FaultyServer(Listing) as server:
        plain, declared = (
            make_runner(home, server.url),
            make_runner(home, server.url, {"raised_errors": "invalid"}),
        )
        assert [each.outcome for each in plain.play(action_policy(LEFT), plain.task.train[:2])] == [
            "unscored",
            "invalid",
        ]
        assert declared.play(action_policy(LEFT), plain.task.train[:1])[0].outcome == "invalid"


@pytest.mark.parametrize("code", [True, 1008])
def test_a_close_is_recognised_on_a_server_that_does_not_replay(home, code):
    rooms = itertools.count()

    class Unseeded(corridor_refusing_left(Answer(close=code))):
        def reset(self, **_):
            return super().reset(next(rooms) * 3 + 2)

    with FaultyServer(Unseeded) as server:
        runner = make_runner(home, server.url)
        assert runner.play(action_policy(RIGHT, LEFT), runner.task.train[:1])[0].outcome == "invalid"


@pytest.mark.parametrize(("code", "outcome"), [(1008, "invalid"), (True, "unscored")])
def test_a_server_that_closes_on_every_guess_is_no_outage(home, code, outcome):
    class Strict(Quiz):
        def step(self, action):
            raise Answer(close=code)

    reported = []
    with FaultyServer(Quiz) as server:
        runner = make_runner(home, server.url, watch=OutageWatch(60, reported.append))
        server.environment = Strict
        assert (
            runner.play(action_policy({"answer": "?"}), runner.task.train[:1])[0].outcome,
            reported,
        ) == (
            outcome,
            [],
        )


@pytest.mark.parametrize("period", [1, 3])
@pytest.mark.parametrize(
    ("frame", "definition"),
    [
        (error("SESSION_ERROR", "Error serializing to JSON: ValueError"), {}),
        (error("EXECUTION_ERROR", "the judge is down"), {"raised_errors": "invalid"}),
    ],
)
def test_a_graders_failure_that_looks_like_a_rejection_is_no_penalty(home, frame, definition, period):
    """It fails on one call in each period."""
    calls = itertools.count()

    class Judged(Quiz):
        def step(self, action):
            if next(calls) % period == 0:
                raise Answer(frame, close=True)
            return super().step(action)

    with FaultyServer(Quiz, cap=1) as server:
        runner = make_runner(home, server.url, definition)
        runner.play(action_policy({"answer": "0"}), runner.task.train[:1])
        server.environment = Judged
        rewards = {each.reward for each in runner.play(action_policy({"answer": "x"}), runner.task.train[:6])}
    assert rewards <= {0, None}


@pytest.mark.parametrize("period", [1, 2, 3, 4])
def test_a_server_that_hangs_up_whatever_the_action_is_not_rejecting_it(home, period):
    """It works for one step in each period, or never."""
    steps = []

    class HangsUp(Quiz):
        def step(self, action):
            if steps and (period == 1 or next(steps[0]) % period):
                raise Answer(close=True)
            return super().step(action)

    with FaultyServer(HangsUp, cap=1) as server:
        runner = make_runner(home, server.url)
        steps.append(itertools.count())
        episodes = runner.play(action_policy({"answer": "x"}), runner.task.train[:6])
    assert {each.reward for each in episodes} <= {0, None}


def test_an_action_that_hangs_the_server_costs_its_episode_and_no_pause(home):
    reported = []
    with FaultyServer(corridor_refusing_left(Answer())) as server:
        definition, settings = (
            {"actions": [RIGHT, QUIT]},
            {"endpoint_timeout_seconds": 0.5, "endpoint_retries": 1},
        )
        runner = make_runner(home, server.url, definition, OutageWatch(60, reported.append), **settings)
        (episode,) = runner.play(action_policy(LEFT), runner.task.train[:1])
    assert (episode.reward, reported) == (None, [])


def test_an_abandoned_step_keeps_its_slot_and_the_retry_waits_for_it(home):
    stuck, release = [], threading.Event()

    class Stuck(Quiz):
        def step(self, action):
            if stuck and stuck.pop():
                release.wait()
            return super().step(action)

    with FaultyServer(Stuck, cap=1) as server, ThreadPoolExecutor() as threads:
        runner = make_runner(home, server.url, watch=OutageWatch(60), endpoint_timeout_seconds=0.5)
        server.counts.clear()
        stuck.append(True)
        playing = threads.submit(runner.play, action_policy({"answer": "2"}), runner.task.train[1:2])
        wait_until(lambda: server.counts["full"] > 3)
        release.set()
        assert playing.result()[0].reward == 1


def test_a_failed_constructor_is_tried_again(home):
    failures = []

    class Flaky(Quiz):
        def reset(self, **arguments):
            if failures and failures.pop():
                raise Answer(error("FACTORY_ERROR"), close=True)
            return super().reset(**arguments)

    with FaultyServer(Flaky) as server:
        runner = make_runner(home, server.url)
        failures += [True] * 3
        assert runner.play(action_policy({"answer": "0"}), runner.task.train[:1])[0].reward == 1


def server_killing_policy(server, at_turn):
    def reply(request):
        if request.turn == at_turn and server.counts["killed"] == 0:
            server.counts["killed"] += 1
            server.stop()
        return json.dumps(RIGHT)

    return BatchedPolicy(FunctionPolicy(reply))


@pytest.mark.parametrize("replay", [True, False])
def test_a_restart_in_mid_episode_is_waited_out_and_costs_nothing(home, replay):
    reported = []
    with FaultyServer(Corridor, cap=4) as server, ThreadPoolExecutor() as threads:
        runner = make_runner(home, server.url, watch=OutageWatch(60, reported.append), endpoint_replay=replay)
        clean = runner.play(action_policy(RIGHT), runner.task.train[:9])
        playing = threads.submit(runner.play, server_killing_policy(server, at_turn=1), runner.task.train[:9])
        wait_until(lambda: reported)
        server.start()
        assert results(playing.result()) == results(clean)
    assert [(each.number, each.state) for each in reported] == [(1, "waiting"), (1, "recovered")]


def test_a_server_that_resets_but_drops_every_step_is_an_outage(home):
    class Broken(Corridor):
        def step(self, action):
            raise Answer(close=True)

    reported = []
    with FaultyServer(Corridor) as server:
        runner = make_runner(home, server.url, watch=OutageWatch(0.2, reported.append))
        runner.play(action_policy(RIGHT), runner.task.train[:1])
        server.environment = Broken
        episodes = runner.play(action_policy(RIGHT), runner.task.train[:4])
    assert {each.outcome for each in episodes} == {"unscored"}
    assert [each.state for each in reported] == ["waiting", "abandoned"]


def test_after_an_abandoned_outage_episodes_fail_at_once_until_the_server_is_back(home, monkeypatch):
    with FaultyServer(Corridor, cap=2) as server:
        runner = make_runner(home, server.url, watch=OutageWatch(0.2))
        episodes = runner.play(server_killing_policy(server, at_turn=1), runner.task.train[:60])
        assert [each.outcome for each in episodes[:3]] == ["scored", "unscored", "unscored"]
        assert runner.pool.endpoint.traffic.take_metrics()["environment/errors"] < 30
        with pytest.raises(ServerGone, match="did not come back"):
            runner.pool.watch.require_server()
        server.start()
        monkeypatch.setattr(outages, "_LONGEST_PROBE_SECONDS", 0)
        assert {each.outcome for each in runner.play(action_policy(RIGHT), runner.task.train[:3])} == {
            "scored"
        }
