"""The `rollboard` command, run as a user runs it."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.processes import REPOSITORY, ROLLBOARD, command, command_json, environment, server, strict_json

from rollboard.backend.client.cli.output import printable
from rollboard.backend.config.files import to_command
from rollboard.backend.core.home import Home
from rollboard.backend.core.versions import installed_version
from rollboard.backend.envs.registry import TASKS


@pytest.mark.slow
def test_train_then_read_everything_back(home, tiny_model):
    spec = home.path / "spec.yaml"
    spec.write_text(
        "task: bank\nsteps: 99\ngrpo:\n  prompts_per_step: 2\n  group_size: 2\nwarm_start:\n  steps: 2\n"
    )
    flags = ["--model", f"./{tiny_model.name}", "--steps", 2, "--seed", 5, "--set", "evaluation.episodes=3"]
    result = command(
        home, "train", spec, *flags, "--name", "[red]mine", "--wait", "--json", cwd=tiny_model.parent
    )
    assert result.returncode == 0, result.stderr
    run = strict_json(result.stdout)
    assert (run["name"], run["status"], run["spec"]["seed"]) == ("[red]mine", "succeeded", 5)
    assert "downloading" in result.stderr

    assert [step for step, _ in command_json(home, "metrics", run["id"])["reward"]] == [1, 2]
    comparison = command_json(home, "compare", "[red]mine")
    assert comparison["policies"][-1].items() >= {"name": "expert", "scored": 3, "success_rate": 1}.items()
    assert comparison["pairs"][0].keys() >= {"a", "b", "n", "delta", "ci_low", "ci_high", "verdict"}
    episode = command_json(home, "replay", run["id"], "--policy", "expert")[0]
    for arguments, expected in [
        (["runs"], "[red]mine"),
        (["show", run["id"]], "checkpoint-2"),
        (["show", run["id"], "--log"], "Step 2 of 2"),
        (["show", run["id"], "--spec"], "group_size: 2"),
        (["metrics", run["id"]], "frac_reward_zero_std"),
        (["compare", run["id"]], "warm-start"),
        (["replay", episode["id"]], '{"tool": "check_balance"}'),
    ]:
        assert expected in command(home, *arguments).stdout, arguments


@pytest.mark.slow
def test_a_run_goes_on_after_its_command_and_can_be_stopped(home, tiny_model):
    run = command_json(home, "train", "bank", "--model", tiny_model, "--steps", 100_000)
    assert command_json(home, "show", run["id"])["pid"] > 0
    assert command_json(home, "stop", run["id"])["status"] == "stopped"


@pytest.mark.slow
def test_commands_reach_a_runner_by_url_and_token(home, tmp_path):
    laptop = Home(tmp_path)
    with server(home, [*ROLLBOARD, "runner", "--port", "0"]) as (_, url):
        remote = {"ROLLBOARD_URL": url, "ROLLBOARD_TOKEN": home.token()}
        assert [task["name"] for task in command_json(laptop, "tasks", **remote)] == list(TASKS)
        run = command_json(
            laptop, "eval", "bank", "--policy", "random", "--policy", "expert", "--wait", **remote
        )
        (pair,) = command_json(home, "compare", run["id"])["pairs"]
        assert command(laptop, "runs", ROLLBOARD_URL=url).returncode == 2
        second = command(home, "serve")
    assert (pair["a"], pair["b"], pair["n"], pair["verdict"]) == ("random", "expert", 90, "better")
    assert (second.returncode, url in second.stderr) == (2, True)
    assert not laptop.database.exists()


@pytest.mark.slow
def test_the_python_example_finds_the_runner_by_itself(home):
    example = REPOSITORY / "examples" / "evaluate.py"
    with server(home, [*ROLLBOARD, "runner", "--port", "0"]):
        result = command(home, example, program=[sys.executable])
    assert "expert 1.0" in result.stdout, result.stderr


def test_the_launch_pages_command_gives_its_spec(home, client):
    values = {"task": "audit", "preset": "gpu", "name": "-x 'y'", "epochs": 0.5, "model": str(home.path)}
    spec = client.check(
        {**values, "lora": {"target_modules": ["q_proj"]}, "compute": {"shared_prefixes": False}}
    )
    line = to_command(spec, TASKS["audit"].presets).replace("rollboard", " ".join(ROLLBOARD), 1)
    assert (
        strict_json(command(home, f"{line} --json", program=["sh", "-c"]).stdout)["spec"] == spec.model_dump()
    )


@pytest.mark.slow
def test_a_model_that_cannot_be_loaded_exits_1_with_its_cause(home, tmp_path):
    result = command(home, "eval", "bank", "--policy", tmp_path, "--wait", "--json")
    assert (result.returncode, strict_json(result.stdout)["status"]) == (1, "failed")
    assert "has no config.json" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "chess"], "Choose from: bank"),
        (["train", "missing.yaml"], "No such file"),
        (["train", "bank", "--steps", "-1"], "steps: must be greater"),
        (["train", "bank", "--set", "beta"], "key=value"),
        (["train", "bank", "--set", "grpo.lr=1"], "Did you mean grpo.learning_rate"),
        (["train", "Book.XLSX"], "CSV UTF-8"),
        (["eval", "bank"], "evaluation.policies"),
        (["show", "nope"], "no run 'nope'"),
        (["serve", "--host", "0.0.0.0"], "only on 127.0.0.1"),
    ],
)
def test_bad_input_exits_2_with_one_message(home, arguments, message):
    result = command(home, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_the_usual_flags_give_the_version_and_help(home):
    assert command(home, "--version").stdout == f"rollboard {installed_version()}\n"
    assert "Usage: rollboard stop" in command(home, "stop", "-h").stdout


def test_a_run_that_was_left_can_be_followed_to_its_scores(home):
    run = command_json(home, "eval", "bank", "--policy", "expert", "--episodes", 1)
    followed = command(home, "show", run["id"], "--wait")
    assert (followed.returncode, "100%" in followed.stdout) == (0, True)


def test_a_wrong_name_gets_the_closest_or_else_the_newest(home):
    for name in ("first", "second"):
        command_json(home, "eval", "bank", "--policy", "expert", "--episodes", 1, "--name", name, "--wait")
    assert "Did you mean 'first'?" in command(home, "show", "frist").stderr
    assert "The newest is 'second'." in command(home, "show", "zzz").stderr


@pytest.mark.slow
def test_a_launch_says_what_it_waits_for_and_how_it_will_run(home, tmp_path):
    (sheet := tmp_path / "capitals.csv").write_text("Q,A\nFrance?,Paris\nItaly?,Rome\nNorway?,Oslo\n")
    assert "too few to show" in command(home, "inspect", sheet).stderr
    (home.path / "tasks/slow.py").write_text("import time\ndef play(messages):\n    time.sleep(600)\n")
    blocker = command_json(home, "eval", "bank", "--policy", "slow:play", "--name", "blocker")
    launch = [*ROLLBOARD, "eval", sheet, "--policy", "expert", "--preset", "gpu", "--wait"]
    with subprocess.Popen(launch, env=environment(home), stderr=subprocess.PIPE, text=True) as waiting:
        try:
            said = "".join(next(waiting.stderr) for _ in range(5))
        finally:
            command(home, "stop", blocker["id"])
        waiting.communicate()
    assert all(each in said for each in ("grader=exact", "has no GPU", "queued · behind blocker")), said
    assert waiting.returncode == 0


def test_a_newer_store_stops_commands_and_the_dashboard(home):
    with closing(sqlite3.connect(home.database)) as connection:
        connection.executescript(
            "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999')"
        )
    for name in ("runs", "serve"):
        result = command(home, name)
        assert (result.returncode, "newer Rollboard" in result.stderr) == (2, True)


@pytest.mark.slow
def test_an_ascii_terminal_can_list_any_name(home):
    command_json(home, "eval", "bank", "--policy", "expert", "--episodes", 1, "--name", "Zoë", "--wait")
    assert "Zo\\xeb" in command(home, "runs", PYTHONIOENCODING="ascii").stdout
    assert "name: Zoë" in command(home, "show", "Zoë", "--spec", PYTHONIOENCODING="ascii").stdout


def test_control_codes_are_shown_and_not_obeyed():
    assert printable("a\x1b[2J\rb\n") == "a\\x1b[2J\\rb\n"
