"""Files in the tasks folder: found, checked in a child process, and played."""

import shutil
import sys
import textwrap
from datetime import date
from functools import partial

import pytest
from datasets import Dataset
from support.bundled import bundled_runner
from support.jobs import run_to_end
from support.processes import REPOSITORY, command, command_json
from trl.rewards import get_soft_overlong_punishment, think_format_reward

from rollboard import DatasetTask, EnvironmentTask, Step
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.plugins.building import build_task
from rollboard.backend.envs.registry import task_info
from rollboard.backend.server.admission import probes

ROWS = [{"prompt": f"Say {number}", "number": number} for number in range(4)]


def install(home, name, source=None):
    home.tasks.mkdir(exist_ok=True)
    if source is None:
        shutil.copy(REPOSITORY / "examples" / name, home.tasks)
    else:
        (home.tasks / name).write_text(textwrap.dedent(source))


def play_held_out(declaration, replies=("a", "b")):
    """Play each held-out case once for each reply."""
    task, next_replies = build_task("file:task", declaration), iter(replies * 99)
    with bundled_runner(task) as rollout_runner:
        cases = [case for case in task.held_out for _ in replies]
        return rollout_runner.play(FunctionPolicy(lambda _: next(next_replies)), cases)


def grade_with(*functions, rows=ROWS[:2], **options):
    return play_held_out(DatasetTask(rows=ROWS[2:], held_out=rows, reward_funcs=list(functions), **options))


def success_rates(runner, run):
    return {each.name: each.success_rate for each in runner.compare([run.id]).policies}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sums.py", "guessing.py", "two_calls.py"])
def test_an_example_is_short_and_trains(name, runner, home, tiny_model):
    assert len((REPOSITORY / "examples" / name).read_text().splitlines()) < 40
    install(home, name)
    settings = {"model": str(tiny_model), "steps": 2, "grpo": {"prompts_per_step": 2, "group_size": 2}}
    settings |= {"warm_start": {"steps": 1}, "evaluation": {"episodes": 4, "validation_episodes": 2}}
    run = run_to_end(runner, {"task": name.replace(".py", ":task"), **settings})
    assert success_rates(runner, run).items() >= {"base": 0, "expert": 1}.items()
    assert runner.metrics(run.id, None)["episodes/unscored"] == [(1, 0), (2, 0)]


@pytest.mark.slow
def test_from_the_command_line_a_broken_file_shows_its_traceback_and_harms_no_other(home):
    install(home, "sums.py")
    install(home, "broken.py", "print('noise')\nimport no_such_package")
    install(home, "typo.py", "def f(:")
    install(home, "fatal.py", "import os; os._exit(3)")
    install(home, "_helper.py", "raise ValueError('never imported')")
    listing = command(home, "tasks")
    assert "sums:task" in listing.stdout
    assert 'broken.py", line 2' in listing.stderr
    for cause in ("No module named 'no_such_package'", "SyntaxError", "exit status 3"):
        assert cause in listing.stderr
    assert "_helper" not in listing.stderr
    run = command_json(
        home, "eval", "sums:task", "--policy", "sums:always_fifty", "--policy", "expert", "--wait"
    )
    fifty, expert = command_json(home, "compare", run["id"])["policies"]
    assert 0 < fifty["success_rate"] < 0.2 < expert["success_rate"] == 1


def test_only_the_tasks_folder_holds_code_and_the_runner_never_imports_it(runner, home):
    (home.path / "outside.py").write_text("open('ran', 'w')")
    install(home, "mine.py", "from os import system\ndef _hidden(messages): ...\ndef helper(text): ...")
    for task in ("outside:task", "os:system", "../outside:task", f"{home.path}/outside.py:task"):
        with pytest.raises(BadInput, match="tasks folder"):
            runner.check({"task": task})
    for name in ("system", "_hidden", "helper"):
        with pytest.raises(BadInput, match="It has: none"):
            runner.check({"task": "bank", "kind": "eval", "evaluation": {"policies": [f"mine:{name}"]}})
    assert not list(home.path.rglob("ran"))
    assert "rollboard_task_mine" not in sys.modules


def test_an_edit_is_noticed_and_a_hanging_import_is_given_up(runner, home, monkeypatch):
    install(home, "mine.py", "")
    assert not runner.catalog.folder(60).files[0].policies
    install(home, "mine.py", "def greet(messages): ...")
    assert runner.catalog.folder(60).files[0].policies == ["mine:greet"]
    monkeypatch.setattr(probes, "TIME_LIMIT_SECONDS", 0.5)
    install(home, "mine.py", "import time; time.sleep(600)")
    assert runner.catalog.folder().files[0].is_loading
    assert "was given up" in runner.catalog.folder(60).files[0].problem


def test_trls_own_reward_functions_work_unchanged():
    rows = Dataset.from_list([{"prompt": [{"role": "user", "content": f"Think of {n}"}]} for n in range(3)])
    functions = [think_format_reward, get_soft_overlong_punishment(10, 2)]
    task = DatasetTask(rows=rows, reward_funcs=functions, reward_weights=[2, 1])
    good, bad = play_held_out(task, ("<think>\nHm.\n</think>\nYes.", "Yes."))
    assert (good.reward, bad.reward, good.success) == (2, 0, None)


def test_functions_get_what_trl_gives_and_each_keeps_its_own_curve():
    async def late(prompts, completions, completion_ids, trainer_state, when, log_extra, **_):
        assert (prompts, completions, trainer_state.global_step) == (["Hi", "Hi"], ["a", "b"], 0)
        log_extra("length", [1, 2])
        return [each.year for each in when]

    def constant(value, completions, **_):
        return [value] * len(completions)

    rows = [{"prompt": "Hi", "when": date(2001, 1, 1)}]
    _, second = grade_with(late, partial(constant, 1), partial(constant, 2), rows=rows)
    assert second.rewards == {"late": 2001, "constant": 1, "constant_2": 2}
    assert second.columns["length"] == 2


def ones(completions, **_):
    return [1] * len(completions)


def test_a_crash_costs_only_its_own_case_and_shows_no_secret(monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "very-private")

    def judge(number, **_):
        return [1 / each if each else sys.exit("very-" + "private") for each in number]

    episodes = grade_with(ones, judge)
    assert [each.reward for each in episodes] == [None, None, 2, 2]
    assert episodes[0].rewards == {}
    assert "in judge" in episodes[0].error
    assert "$JUDGE_API_KEY" in episodes[0].error
    assert "very-private" not in episodes[0].error


@pytest.mark.parametrize(
    ("function", "rewards"),
    [
        (lambda completions, **_: [None if each == "a" else 5 for each in completions], [None, 6, None, 6]),
        (lambda number, **_: [5 if each else None for each in number], [1, 1, 6, 6]),
        (lambda completions, **_: [float("nan")] * len(completions), [None] * 4),
        (lambda **_: [1], [None] * 4),
        (lambda **_: 1, [None] * 4),
    ],
    ids=["None for a reply", "None for a case", "NaN", "too few", "no list"],
)
def test_a_missing_value_is_never_counted_as_zero(function, rewards):
    assert [each.reward for each in grade_with(ones, function)] == rewards


def test_a_crash_in_an_environment_is_unscored_with_its_traceback():
    closed = []

    class Fragile:
        def reset(self, seed):
            return "Hello"

        def step(self, reply):
            return Step("Bye", {"a": 1}[reply], done=True)

        def close(self):
            closed.append(self)

    fine, crashed = play_held_out(EnvironmentTask(environment=Fragile, held_out_seeds=[999]))
    assert (fine.reward, fine.success, crashed.reward) == (1, False, None), "done is not success"
    assert "KeyError: 'b'" in crashed.error
    assert "in step" in crashed.error
    assert len(closed) >= 2


def test_overlap_is_flagged(runner, home):
    upper_case = [{"prompt": " SAY  2"}, {"prompt": "Say 9"}]
    declared = DatasetTask(rows=ROWS * 3 + upper_case[:1], held_out=None, reward_funcs=ones)
    assert task_info(build_task("file:task", declared)).overlap == 0, "copies stay in one split"
    source = """
        from rollboard import DatasetTask
        rows = [{"prompt": f"Say {n}", "solution": "1"} for n in range(40)]
        again = [{"prompt": " SAY  2", "solution": "1"}]
        task = DatasetTask(rows=rows, held_out=again, reward_funcs=lambda **_: [1])
    """
    install(home, "leaky.py", source)
    run = run_to_end(runner, {"task": "leaky:task", "kind": "eval", "evaluation": {"policies": ["expert"]}})
    assert [(alert.code, alert.message[:8]) for alert in run.alerts] == [("overlap", "1 of the")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": [{"question": "?"}]}, r"rows\[0\] has no prompt. Its columns: question"),
        ({"rows": {"train": ROWS}}, "one split of a dataset"),
        ({"rows": [{"prompt": 3}]}, "a prompt is text"),
        ({"rows": ROWS[:1]}, "at least two different rows"),
        ({"reward_funcs": "some/model"}, "Wrap a reward model"),
        ({"reward_weights": [1, 2]}, "give 1, one for each"),
        ({"settings": {"grpo.bta": 1}}, "settings: grpo.bta.*Did you mean grpo.beta"),
    ],
)
def test_a_bad_declaration_is_explained(changes, message):
    with pytest.raises(BadInput, match=message):
        build_task("file:task", DatasetTask(**{"rows": ROWS, "reward_funcs": ones, **changes}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rollouts": {"mode": "agent"}}, "rollouts.mode: the task bank takes episodes or states"),
        ({"dataset": {"source": "a/b"}}, "reads no dataset"),
        ({"task": "dataset"}, "dataset.source: give"),
        ({"task": "math", "endpoint": "127.0.0.1:1"}, "uses no server"),
        ({"evaluation": {"fallback": "some/model"}}, "evaluation.fallback: give expert"),
        ({"evaluation": {"api_key_variable": "NO_SUCH_VARIABLE"}}, "api_key_variable: the runner has no"),
    ],
)
def test_what_a_task_lacks_is_refused(runner, values, message):
    with pytest.raises(BadInput, match=message):
        runner.check({"task": "bank", **values})


def test_text_given_to_log_extra_is_kept_with_its_reply():
    def explained(completions, log_extra, **_):
        log_extra("why", [f"It said {each}." for each in completions])
        log_extra("length", [1, 2, None, 4])
        return [0.0] * len(completions)

    episodes = grade_with(explained)
    assert [each.notes for each in episodes[:2]] == [{"why": "It said a."}, {"why": "It said b."}]
    assert [each.columns.get("length") for each in episodes] == [1, 2, None, 4]
