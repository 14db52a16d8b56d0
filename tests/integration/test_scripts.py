"""Users' own scripts, launched from the tasks folder."""

import json
import re
import shutil
import venv

import pytest
from support.gated import processes_in
from support.processes import REPOSITORY, command_json, wait_for_run, wait_until

from rollboard import BadInput

HEADER = """# /// script
# [tool.rollboard]
# description = "Echoes."
# [tool.rollboard.parameters]
# steps = 2
# rate = { default = 1e-5, help = "How fast." }
# mode = { default = "a", choices = ["a", "b"] }
# text = "hello"
# quick = true
# ///
"""


@pytest.fixture
def write_script(home):
    def write_script(body, header=HEADER, name="mine.py"):
        home.tasks.mkdir(exist_ok=True)
        (home.tasks / name).write_text(header + body)
        return name

    return write_script


def test_a_script_runs_under_its_own_interpreter_with_its_parameters_as_plain_arguments(write_script, home):
    venv.create(home.tasks / "bare")
    body = (
        "import json, sys, rollboard\nprint(json.dumps([sys.prefix, *sys.argv[1:]]))\n"
        "rollboard.log({'reward': 0.5}, 7)\n"
    )
    write_script(body, HEADER.replace("# description", '# interpreter = "bare/bin/python"\n# description'))
    settings = ["--steps", 3, "--set", "rate=5e-6", "--set", "text=$(touch x); --a b", "--set", "quick=false"]
    run = command_json(home, "train", "mine.py", *settings, "--wait")
    assert (run["status"], run["source"], run["step"]) == ("succeeded", "script", 7)
    assert json.loads(home.run_folder(run["id"]).log.read_text()) == [
        str(home.tasks / "bare"),
        "--steps=3",
        "--rate=5e-06",
        "--mode=a",
        "--text=$(touch x); --a b",
        "--no-quick",
    ]


def test_listing_never_runs_a_script_and_what_it_prints_becomes_curves(
    write_script, client, home, monkeypatch
):
    monkeypatch.setenv("MY_SECRET", "correct-horse")
    write_script(
        "import os\nopen('ran', 'w')\nprint(os.environ['MY_SECRET'])\n"
        "for n in (1, 2): print({'loss': f'{n / 4}'})\n"
    )
    folder = client.tasks_folder()
    assert ([each.name for each in folder.scripts], folder.files) == (["mine.py"], [])
    with pytest.raises(BadInput, match="never imported"):
        client.check({"task": "mine:task"})
    assert not list(home.path.rglob("ran"))
    run = wait_for_run(client, client.submit({"task": "mine.py"}))
    assert client.metrics(run.id) == {"loss": [(1, 0.25), (2, 0.5)]}
    assert client.log(run.id).startswith("$MY_SECRET\n") and (home.run_folder(run.id).output / "ran").exists()


@pytest.mark.slow
def test_a_script_is_queued_edited_stopped_and_started_again_like_any_run(write_script, client, home):
    write_script("sleep 600 &\necho up\nwait\n", name="slow.sh")
    write_script("import sys\nsys.exit(f'Bad {sys.argv[1]}')\n")
    first, second = client.submit({"task": "slow.sh"}), client.submit({"task": "mine.py", "mode": "b"})
    wait_until(lambda: "up" in client.log(first.id))
    assert client.edit(second.id, {"steps": 9}).status == "queued"
    client.stop(first.id)
    assert wait_for_run(client, first).status == "stopped"
    assert wait_for_run(client, second).error == "The script ended with exit status 1.\nBad --steps=9"
    wait_until(lambda: not processes_in(home.runs))
    clone = client.clone(second.id, {"text": "other"})
    assert clone.spec.settings == {"steps": 9, "rate": 1e-5, "mode": "b", "text": "other", "quick": True}
    write_script("")
    assert wait_for_run(client, client.resume(second.id)).status == "succeeded"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"step": 1}, "step: mine.py has no such parameter. It has: steps"),
        ({"steps": "1.5"}, "steps: must be a whole number"),
        ({"rate": "nan"}, "rate: must be a number"),
        ({"mode": "c"}, "mode: must be one of a, b"),
        ({"text": f"hf_{'k' * 34}"}, "text: this holds a secret"),
        ({"task": "other.py"}, "not in the runner's tasks folder"),
        ({"task": "../mine.py"}, "there is no task"),
    ],
)
def test_bad_values_are_refused(write_script, runner, values, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        runner.check({"task": write_script(""), **values})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("steps = 2", "steps = ", "line 4"),
        ("text", "hub_token", "looks like a secret"),
        ("description", "python", "has no python"),
        ("# ///\n", "", "`# ///`"),
        ('default = "a"', 'default = "z"', "must be one of"),
    ],
)
def test_a_bad_declaration_is_listed_with_its_cause(write_script, runner, old, new, cause):
    write_script("raise SystemExit", HEADER.replace(old, new))
    (file,) = runner.catalog.folder().files
    assert cause in file.problem


def test_a_missing_interpreter_is_named(write_script, client):
    write_script("", HEADER.replace('description = "Echoes."', 'interpreter = "/no/such/python"'))
    assert "/no/such/python" in wait_for_run(client, client.submit({"task": "mine.py"})).error


@pytest.mark.slow
def test_the_example_is_watched_and_saves_a_checkpoint_when_stopped(client, home, tiny_model):
    shutil.copy(REPOSITORY / "examples" / "trl_script.py", home.tasks)
    run = client.submit({"task": "trl_script.py", "model": str(tiny_model), "steps": 5000})
    wait_until(lambda: (now := client.run(run.id)).step >= 2 or now.is_finished)
    assert client.run(run.id).progress.total == 5000
    client.stop(run.id)
    run = wait_for_run(client, run)
    assert (run.status, run.error, [each.id for each in client.runs()]) == ("stopped", None, [run.id])
    assert (
        home.run_folder(run.id).output / "trl-output" / f"checkpoint-{run.step}" / "trainer_state.json"
    ).exists()
    assert len(client.episodes(run.id, "train")) == 8 * len(client.metrics(run.id)["kl"]) == 8 * run.step
