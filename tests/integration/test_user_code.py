"""What users' code returns is checked, how long it runs is limited, and its job always ends."""

import asyncio
import re
import signal
import sqlite3
import textwrap
import threading
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support.bundled import bundled_runner
from support.gated import processes_in
from support.processes import wait_for_run, wait_until

from rollboard import AgentTask, DatasetTask, EnvironmentTask, Step
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy, Request
from rollboard.backend.envs.graders import regex
from rollboard.backend.envs.plugins.building import DEFAULT_LIMITS, Limits, UserPolicy, build_task
from rollboard.backend.envs.plugins.calling import MAX_TIMEOUTS, TimeLimit, TimeLimitExceeded
from rollboard.backend.training.jobs.capped_log import GAP, MAX_LOG_BYTES

ROWS = [{"prompt": f"Say {number}", "number": number} for number in range(9)]
SHORT = TimeLimit(0.5, "the_setting")
SLOW_PATTERN, SLOW_TEXT = "(a+)+$", "a" * 60 + "!"


def play(declaration, limits=DEFAULT_LIMITS):
    task = build_task("file:task", declaration, limits)
    with bundled_runner(task) as rollout_runner:
        return rollout_runner.play(FunctionPolicy(lambda _: "a"), task.held_out)


def grade(*functions, cases=2, limits=DEFAULT_LIMITS, **options):
    return play(DatasetTask(rows=ROWS[7:], held_out=ROWS[:cases], reward_funcs=functions, **options), limits)


def ones(completions, **_):
    return [1] * len(completions)


def environment(step):
    game = type("Game", (), {"reset": lambda *_: "Hello", "step": lambda *_: step()})
    return EnvironmentTask(environment=game, held_out_seeds=[999])


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (lambda values: dict(enumerate(values)), "must be a list, and is of type dict"),
        (set, "of type set"),
        (lambda values: "1" * len(values), "must be a list, and is of type str"),
        (lambda values: bytes(len(values)), "of type bytes"),
        (lambda values: ["1"] * len(values), "must be a number, and is of type str"),
        (lambda values: np.array(["1"] * len(values)), "of type str"),
        (lambda values: pd.DataFrame([values]), "of type DataFrame"),
        (lambda values: [[each] for each in values], "of type list"),
        (lambda values: [10**400] * len(values), "must be within"),
        (lambda _: None, "is None"),
    ],
)
@pytest.mark.parametrize("is_success", [False, True])
def test_a_value_of_another_type_is_unscored_with_the_cause(wrap, cause, is_success):
    def judge(completions, **_):
        return wrap([0.5] * len(completions))

    for episode in grade(ones, success=judge) if is_success else grade(judge):
        assert (episode.reward, episode.success) == (None, None)
        assert cause in episode.error


@pytest.mark.parametrize(
    "wrap", [tuple, iter, np.array, pd.Series, lambda v: np.array(v) > 0, lambda v: [*map(Decimal, v)]]
)
def test_numbers_count_in_any_ordinary_container(wrap):
    assert [each.reward for each in grade(lambda number, **_: wrap(number))] == [0, 1]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Step("Bye", done="False"), "Step.done must be True or False, and is of type str"),
        (Step("Bye", done=True, success="False"), "Step.success must be True or False"),
        (Step("Bye", done=True, success=0.2), "and is 0.2"),
        (Step("Bye", "1", done=True), "Step.reward must be a number"),
        (Step(b"Bye", done=True), "Step.observation must be text"),
    ],
)
def test_a_step_of_other_types_is_unscored(step, cause):
    (episode,) = play(environment(lambda: step))
    assert (episode.reward, episode.success) == (None, None)
    assert cause in episode.error


def test_an_environment_keeps_to_one_thread_and_may_use_numpy():
    class Stored:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")

        def reset(self, seed):
            return "Hello"

        def step(self, reply):
            (reward,) = self.database.execute("select 2").fetchone()
            return Step("Bye", np.float32(reward), np.True_, 1)

        def close(self):
            self.database.close()

    (episode,) = play(EnvironmentTask(environment=Stored, held_out_seeds=[999]))
    assert (episode.reward, episode.success) == (2, True)


@pytest.mark.parametrize("result", ["1", {"reward": 1, "success": "False"}, {0: 0.5}, ["1"], []])
def test_an_agents_result_is_not_coerced(result):
    task = build_task("file:task", AgentTask(rows=ROWS[1:], held_out=ROWS[:1], agent=lambda *_: result))
    with pytest.raises(TypeError, match="an agent returns a number"):
        task.agent("", task.held_out[0])


@pytest.mark.parametrize(
    "declared",
    [
        DatasetTask(rows=ROWS, reward_funcs=ones, reward_weights={0: 0.5}),
        DatasetTask(rows=ROWS, reward_funcs=ones, reward_weights=["2"]),
        EnvironmentTask(environment=object, has_success="False"),
        EnvironmentTask(environment=object, invalid_penalty="1"),
        EnvironmentTask(environment=object, max_turns="3"),
    ],
)
def test_a_declarations_values_are_not_coerced(declared):
    with pytest.raises(BadInput, match=r"(reward_weights|has_success|invalid_penalty|max_turns) must be"):
        build_task("file:task", declared)


def sleeps():
    time.sleep(600)


def backtracks():
    re.match(SLOW_PATTERN, SLOW_TEXT)


def swallows():
    try:
        time.sleep(600)
    except BaseException:  # noqa: BLE001
        return [0]


async def awaits():
    await asyncio.sleep(600)


async def blocks_the_loop():
    time.sleep(600)


@pytest.mark.slow
@pytest.mark.parametrize("hang", [sleeps, backtracks, swallows, awaits, blocks_the_loop])
def test_a_reward_function_that_hangs_costs_only_its_case(hang):
    def judge(number, **_):
        return hang() if 0 in number else asyncio.sleep(0, [1] * len(number))

    late, fine = grade(ones, judge, limits=Limits(SHORT, SHORT))
    assert (late.reward, fine.reward) == (None, 2)
    assert late.error.startswith("judge ran past its limit of 0.5 s (the_setting)")
    assert ("of test_user_code.py" in late.error) != asyncio.iscoroutinefunction(hang)


def test_code_that_always_hangs_is_not_waited_for_on_every_case():
    calls, brief = [], TimeLimit(0.1)

    def hangs(*_, **__):
        calls.append(1)
        sleeps()

    assert [each.reward for each in grade(hangs, cases=7, limits=Limits(brief, brief))] == [None] * 7
    failures = UserPolicy(hangs, brief).reply([Request([], {})] * 7)
    assert "The policy ran past its limit" in failures[0].cause and "Not tried" in failures[-1].cause
    assert len(calls) == 1 + 2 * MAX_TIMEOUTS


def test_an_interrupted_grader_leaves_no_verdict_for_the_next_reply():
    with pytest.raises(TimeLimitExceeded):
        SHORT.call(lambda: regex.is_right(SLOW_TEXT, SLOW_PATTERN, "a"))
    assert [regex.is_right("a", pattern, None) for pattern in "ab"] == [True, False]


def test_a_reward_function_may_use_its_own_alarm():
    def judge(completions, **_):
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))  # It raises off the main thread.
        return ones(completions)

    assert [each.reward for each in grade(judge)] == [1, 1]


def test_async_reward_functions_run_concurrently():
    barrier = asyncio.Barrier(3)

    async def meet(completions, **_):
        await asyncio.wait_for(barrier.wait(), 20)
        return ones(completions)

    assert [each.reward for each in grade(meet, ones, meet, lambda **given: meet(**given))] == [4, 4]


def test_an_environment_that_spins_is_unscored_and_stopped():
    threads = []

    def spin():
        threads.append(threading.current_thread())
        while True:
            time.sleep(0.01)

    (episode,) = play(environment(spin), Limits(SHORT, SHORT))
    assert episode.reward is None and "The environment ran past its limit of 0.5 s" in episode.error
    wait_until(lambda: not any(each.is_alive() for each in threads))


GAME = """
    import re, threading, time
    from rollboard import EnvironmentTask, Step
    from rollboard.backend.envs.plugins import calling

    class Game:
        def reset(self, seed):
            self.seed = seed
            return "Hello"

        def step(self, reply):
            if self.seed == 998:
                {}
            return Step("Bye", 1, done=True)

    task = EnvironmentTask(environment=Game, held_out_seeds=[998, 999], expert=lambda messages: "a")
"""


def run_game(client, home, statement, seconds=1):
    home.tasks.mkdir(exist_ok=True)
    (home.tasks / "game.py").write_text(textwrap.dedent(GAME).format(statement))
    limits = dict.fromkeys(("endpoint_timeout_seconds", "code_timeout_seconds"), seconds)
    values = {"task": "game:task", "kind": "eval", "evaluation": {"policies": ["expert"]}, **limits}
    run = wait_for_run(client, client.submit({**values, "rollouts": {"agent_timeout_seconds": 1}}))
    return run, home.run_folder(run.id)


@pytest.mark.slow
def test_a_job_exits_by_itself_whatever_its_code_left_running(client, home):
    leave = "threading.Thread(target=time.sleep, args=[600], daemon=False).start(); time.sleep(600)"
    run, folder = run_game(client, home, leave)
    assert run.status == "succeeded"
    assert [each.reward for each in client.episodes(run.id)] == [None, 1]
    wait_until(lambda: not processes_in(home.runs))
    assert "exit status 0" in folder.exit_reason(1).read_text()


@pytest.mark.slow
def test_code_that_cannot_be_interrupted_ends_its_job_with_the_cause(client, home):
    run, _ = run_game(
        client, home, f"calling.STUCK_SECONDS = 2; time.sleep(2); re.match{SLOW_PATTERN, SLOW_TEXT}", 5
    )
    assert run.status == "lost" and "could not be interrupted" in run.error
    assert 'game.py", line 13 in step' in client.log(run.id)


def test_a_log_is_capped_and_keeps_its_start_and_its_end(client, home):
    run, folder = run_game(client, home, "[print(n, 'x' * 9999) for n in range(4000)]", 60)
    wait_until(lambda: not processes_in(home.runs))
    log = folder.log.read_bytes()
    assert run.status == "succeeded" and len(log) <= MAX_LOG_BYTES and log.count(GAP) == 1
    assert b"Phase: reading the task" in log[:1000] and log.endswith(b"Finished: succeeded\n")
    numbers = [int(each) for each in re.findall(rb"^(\d+) x{9999}$", log.partition(GAP)[2], re.MULTILINE)]
    assert numbers == list(range(numbers[0], 4000))
