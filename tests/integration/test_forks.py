"""Forks and re-runs, on real sockets."""

import random
from contextlib import contextmanager

import pytest
from support.jobs import run_to_end
from support.processes import command
from support.servers import error, observation, scripted_server

from rollboard.backend.config.building import overlay
from rollboard.backend.core.diffs import differing_fields, first_differing_turn, observation_changes
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.events import ReplayOrder
from rollboard.backend.schemas.replay import ForkRequest, RerunRequest
from rollboard.backend.training.jobs.forks import play_branch

HELLO, BALANCE = '{"say": "Hello"}', '{"tool": "check_balance"}'


@pytest.fixture
def runner(runner, monkeypatch):
    """A runner that plays forks in this process. Only the test of the commands starts one for each."""
    monkeypatch.setattr(
        runner.catalog, "play", lambda _, order: play_branch(ReplayOrder(**order.model_dump(mode="json")))
    )
    return runner


def evaluate_policy(runner, task, policy, episodes=1, **values):
    """Run an evaluation, and return its stored episodes."""
    evaluation = {"policies": [policy], "episodes": episodes}
    run = run_to_end(runner, {"kind": "eval", "task": task, "evaluation": evaluation, **values})
    return [runner.episode(each.id) for each in runner.episodes(run.id, "held_out")]


def fork(runner, stored, turn, **request):
    return runner.forks.fork(stored.id, ForkRequest(turn=turn, **request))


def rerun(runner, *stored, **request):
    return runner.forks.rerun(RerunRequest(episodes=[each.id for each in stored], **request))


@contextmanager
def bank_server(state):
    """Serve a fake bank environment that answers each step as `state` says at that time."""

    def greet(*_):
        return observation({"caller": state.get("caller", "Hello?"), "status": "waiting"})

    def answer(*_):
        if "error" in state:
            return error(state["error"], "message: not today")
        return observation(
            {"status": state.get("status", "resolved")}, state.get("reward", 1), state.get("done", True)
        )

    with scripted_server(answer, greet) as url:
        yield url


def test_the_expert_finishes_a_random_start_and_both_branches_are_kept(runner):
    (parent,) = evaluate_policy(runner, "flatmate", "random")
    before = runner.compare([parent.run_id])
    branch = fork(runner, parent, 3, policy="expert")
    turns = branch.episode.turns
    assert (parent.success, branch.success, branch.split) == (False, True, "fork")
    assert [each.observation for each in turns[:2]] == [each.observation for each in parent.episode.turns[:2]]
    assert [each.player for each in turns] == ["random"] * 2 + ["expert"] * (len(turns) - 2)
    assert first_differing_turn(parent.episode, branch.episode) == branch.forked_from.turn == 3
    assert runner.episode(parent.id).episode == parent.episode
    assert runner.episode(parent.id).forks == [branch.forked_from]
    assert runner.compare([parent.run_id]) == before, "a fork is never the policy's score"


def test_a_branch_by_hand_stays_open_and_can_be_carried_on(runner):
    (parent,) = evaluate_policy(runner, "bank-calls", "expert")
    opened = fork(runner, parent, 2, replies=[HELLO])
    assert (opened.episode.stop_reason, opened.success, opened.policy) == (None, None, "hand")
    finished = fork(runner, opened, 3, policy="expert")
    assert (finished.success, len(finished.episode.turns)) == (True, len(parent.episode.turns) + 1)
    assert finished.reward < parent.reward
    assert [each.result for each in rerun(runner, parent, opened, finished)] == ["same"] * 3


def test_a_stored_state_is_forked_to_its_runs_own_checkpoint(runner, tiny_spec):
    changes = {"task": "bank-calls", "steps": 1, "rollouts": {"mode": "states", "state_episodes": 3}}
    quick = {"warm_start": {"source": "none"}, "evaluation": {"episodes": 1, "validate_every": 0}}
    run = run_to_end(runner, overlay(overlay(tiny_spec, changes), quick))
    moves = [runner.episode(each.id) for each in runner.episodes(run.id, "train")]
    deep = max(moves, key=lambda each: len(each.episode.turns))
    assert deep.episode.scenario.prefix
    assert fork(runner, deep, len(deep.episode.turns), policy="expert").success
    (held_out,) = (each for each in runner.episodes(run.id, "held_out") if each.policy == "trained")
    assert fork(runner, held_out, 1, policy="trained").reply == held_out.reply


def test_a_fork_keeps_to_the_runs_token_limit(runner, tiny_model):
    (parent,) = evaluate_policy(runner, "bank-calls", "expert", rollouts={"max_trajectory_tokens": 16})
    branch = fork(runner, parent, 2, policy=str(tiny_model)).episode
    assert (branch.stop_reason, len(branch.turns)) == ("token_limit", 1)


@pytest.mark.parametrize(
    ("turn", "request_", "message"),
    [
        (1, {}, "Give a reply"),
        (2, {"policy": "expert"}, "can be forked at turn 1."),
        (1, {"replies": ["no action"]}, "would be an invalid action"),
        (1, {"replies": [BALANCE, BALANCE]}, "ended after 1 of the 2"),
        (1, {"policy": "exprt"}, "there is no policy exprt"),
        (1, {"policy": "expert", "endpoint": "ftp://host"}, "endpoint: expected"),
    ],
)
def test_a_bad_fork_is_explained_and_stores_nothing(runner, turn, request_, message):
    (parent,) = evaluate_policy(runner, "bank", "expert")
    with pytest.raises(BadInput, match=message):
        fork(runner, parent, turn, **request_)
    assert runner.episodes(parent.run_id, "fork") == []


def test_an_agents_episode_can_only_be_answered_anew(runner):
    (parent,) = evaluate_policy(runner, "math", "expert")
    assert fork(runner, parent, 1, replies=["#### -1"]).success is False
    with pytest.raises(BadInput, match="no environment to replay"):
        rerun(runner, parent)


def test_a_rerun_reports_the_first_difference_and_leaves_a_failure_unchecked(runner):
    with bank_server(state := {}) as url:
        (stored,) = evaluate_policy(runner, "bank", "random", endpoint=url)
        for change, expected in [
            ({"caller": "Hi?", "reward": 0}, (0, "observation.caller", '"Hello?"', '"Hi?"')),
            ({"status": "unresolved", "reward": 0}, (1, "observation.status", '"resolved"', '"unresolved"')),
            ({"reward": 0.5}, (1, "reward", "1.0", "0.5")),
            ({"done": False}, (1, "done", "true", "false")),
        ]:
            state.clear()
            state.update(change)
            (result,) = rerun(runner, stored)
            assert (result.result, tuple(result.difference.model_dump().values())) == ("changed", expected)
        state.update(caller="Hi?")
        with pytest.raises(
            BadInput, match=r"does not repeat this episode\. At the reset, observation\.caller"
        ):
            fork(runner, stored, 1, replies=[BALANCE])
        state.clear()
        state.update(error="EXECUTION_ERROR")
        assert rerun(runner, stored)[0].result == "unchecked"
        with pytest.raises(BadInput, match="nothing was stored"):
            fork(runner, stored, 1, replies=[BALANCE])
    (gone,) = rerun(runner, stored)
    assert (gone.result, gone.difference) == ("unchecked", None)
    with bank_server({}) as moved:
        assert rerun(runner, stored, endpoint=moved)[0].result == "same"
    assert runner.episodes(stored.run_id, "fork") == []


def test_neither_a_random_server_nor_a_failed_grader_is_a_change(runner, home):
    with scripted_server(lambda *_: observation({"status": "resolved"}, random.random(), True)) as url:
        (stored,) = evaluate_policy(runner, "bank", "random", endpoint=url)
        assert "did not repeat itself" in rerun(runner, stored)[0].cause
    with bank_server({}) as url:
        (_, ungraded) = evaluate_policy(runner, "bank", "random", 2, endpoint=url)
        ungraded.episode.mark_unscored("grader_error", "It crashed.")
        order = {"spec": runner.run(ungraded.run_id).spec, "home": home.path, "preflight": None}
        (result,) = play_branch(ReplayOrder(**order, has_moved=False, episodes={1: ungraded.episode}))
    assert (result["result"], ungraded.episode.last_fork_turn) == ("same", 1)


@pytest.mark.slow
def test_the_commands_fork_and_rerun(runner, home):
    (parent,) = evaluate_policy(runner, "maze", "random", name="mazes")
    forked = command(home, "fork", parent.id, "--policy", "expert")
    assert (forked.returncode, "1 <- first difference" in forked.stdout) == (0, True), forked.stderr
    checked = command(home, "rerun", "mazes")
    assert (checked.returncode, checked.stderr) == (0, "Played 1 of 1 episodes: 1 the same.\n")


def test_what_changed_in_an_observation():
    before = {"log": [1], "flags": {"a": False, "b": False}, "same": 1, "gone": 0}
    now = {"log": [1, 2], "flags": {"a": False, "b": True}, "same": 1, "new": None}
    assert observation_changes(before, now) == {
        "log, added": [2],
        "flags.b": True,
        "new": None,
        "gone, removed": 0,
    }
    assert next(differing_fields(before, now, "o")) == ("o.log[1]", "absent", "2")
    ((_, stored, changed),) = differing_fields("x" * 900 + "old", "x" * 900 + "new", "text")
    assert (stored[-5:], changed[-5:], len(stored) < 310) == ('xold"', 'xnew"', True)
