"""Trainers outside Rollboard that report to it."""

import math
import socket
import subprocess
import sys
from statistics import fmean

import pytest
from support.processes import (
    REPOSITORY,
    ROLLBOARD,
    command,
    command_json,
    environment,
    server,
    wait_for_run,
    wait_until,
)

import rollboard
from rollboard.backend.core.home import Home
from rollboard.backend.integrations.attach import sending
from rollboard.backend.server.scheduling import attachments

LOOP = """
import sys, rollboard
run = rollboard.init("loop", config={"lr": 0.1, "api_key": "hush"})
for step in (1, 2, 3):
    rollboard.log({"train/mean_reward": step / 4, "note": "text"})
run.log_replies(["Q", "Q"], ["a", "b"], [1.0, None], step=3, successes=[True, False])
"""
REWARDS = {"reward": [(1, 0.25), (2, 0.5), (3, 0.75)]}


def run_loop(home, ending, *flags, **variables):
    """Run LOOP and then `ending` in a child process."""
    program = [sys.executable, *flags, "-c", LOOP + ending]
    return command(home, program=program, PYTHONPATH=str(REPOSITORY), **variables)


def only_run(client):
    (run,) = wait_until(client.runs)
    return wait_for_run(client, run)


@pytest.fixture
def same_home(home, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.path))


@pytest.fixture
def laptop(tmp_path):
    """The data folder of a trainer that shares none with the runner."""
    (home := Home(tmp_path / "laptop")).path.mkdir()
    return home


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("run.finish()", "succeeded", ""),
        ("1 / 0", "failed", "ZeroDivisionError"),
        ("", "stopped", "without saying"),
        ("import os; os.kill(os.getpid(), 9)", "lost", "killed"),
    ],
)
def test_a_loop_with_only_the_standard_library_reports_how_it_ended(client, home, ending, status, error):
    run_loop(home, ending, "-S")
    run = only_run(client)
    assert (run.name, run.status, run.spec.settings, client.metrics(run.id)) == (
        "loop",
        status,
        {"lr": 0.1},
        REWARDS,
    )
    assert error in (run.error or "")
    assert [(each.reward, each.success) for each in client.episodes(run.id, "train")] == [
        (1, True),
        (None, None),
    ]
    wait_until(lambda: not any(home.outbox.iterdir()))


def test_events_wait_for_a_local_runner_and_only_rank_0_reports(home):
    for rank in "10":
        assert run_loop(home, "run.finish()", RANK=rank).stderr == ""
    assert [(run["name"], run["status"], run["step"]) for run in command_json(home, "runs")] == [
        ("loop", "succeeded", 3)
    ]


@pytest.mark.slow
def test_a_remote_runner_gets_everything_once_after_being_away(home, laptop):
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It accepts, and never answers.
        port = silent.getsockname()[1]
        remote = {"ROLLBOARD_URL": f"http://127.0.0.1:{port}", "ROLLBOARD_TOKEN": home.token()}
        done = run_loop(laptop, "run.finish()", **remote)
    assert done.returncode == 0 and "rollboard sync" in done.stderr
    assert not any(home.token() in each.read_text() for each in laptop.outbox.glob("*/*"))
    waiting = "run.finish(); import time; time.sleep(600)"
    live = subprocess.Popen(
        [sys.executable, "-c", LOOP + waiting], env=environment(laptop, PYTHONPATH=str(REPOSITORY), **remote)
    )
    try:
        wait_until(lambda: len(list(laptop.outbox.glob("[!.]*"))) == 2)
        with (
            server(home, [*ROLLBOARD, "runner", "--port", str(port)]) as (_, url),
            rollboard.Client(url, home.token()) as client,
        ):
            wait_until(lambda: [run.status for run in client.runs()] == ["succeeded"] * 2)
            live.kill(), live.wait()
            for delivered in laptop.outbox.glob("*/delivered"):
                delivered.unlink()  # As if the runner's answers had been lost.
            assert command_json(laptop, "sync", **remote)["runs"] >= 1
            assert [
                (client.metrics(run.id), len(client.episodes(run.id, "train"))) for run in client.runs()
            ] == [(REWARDS, 2)] * 2
    finally:
        live.kill()
    assert not any(laptop.outbox.iterdir())


def test_a_silent_trainer_is_lost_until_it_reports_again_and_takes_no_slot(client, home, laptop, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_HOME", str(laptop.path))
    monkeypatch.setattr(sending, "HEARTBEAT_SECONDS", math.inf)
    monkeypatch.setattr(attachments, "_LOOK_SECONDS", 0)
    with rollboard.init(url=client.url, token=home.token()) as log:
        (run,) = wait_until(client.runs)
        assert (run.status, client.queue().running) == ("running", [])
        with pytest.raises(rollboard.BadInput, match="stopped where it was started"):
            client.stop(run.id)
        with monkeypatch.context() as patch:
            patch.setattr(attachments, "SILENCE_SECONDS", 0)
            assert wait_for_run(client, run).status == "lost"
        log.log({"loss": 1})
        wait_until(lambda: client.run(run.id).status == "running")
    assert (wait_for_run(client, run).status, client.run(run.id).error) == ("succeeded", None)
    log._close()


def test_nothing_that_goes_wrong_reaches_the_loop(same_home, client, home, caplog, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "correct-horse")
    with rollboard.init("odd") as run:
        for step in (-1, "x", 10**30):
            run.log({"loss": 1}, step)
        run.log(None)
        run.log_replies(["Q"], [], [1], step=1)
        run.log_replies([object()], ["correct-horse \ud800"], {"r": [math.inf]}, step=1)
        run.log({"loss": math.nan}, 2)
    stored = only_run(client)
    assert (repr(client.metrics(stored.id)), len(caplog.records)) == ("{'loss': [(2, nan)]}", 2)
    assert [(each.reply, each.outcome) for each in client.episodes(stored.id, "train")] == [
        ("$OPENAI_API_KEY ?", "unscored")
    ]
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.database))
    rollboard.init().log({"loss": 1})
    assert "could not record this run" in caplog.text


def test_the_callback_streams_a_real_grpo_run_and_its_folder_imports_the_same(
    same_home, client, tiny_model, tmp_path
):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def length(completions, **_):
        return [float(len(each[0]["content"])) for each in completions]

    def vowels(completions, **_):
        return [float(sum(map(each[0]["content"].count, "aeiou"))) for each in completions]

    rows = Dataset.from_dict({"prompt": [[{"role": "user", "content": f"Case {n}"}] for n in range(12)]})
    config = GRPOConfig(
        tmp_path / "out",
        max_steps=4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_generations=2,
        max_completion_length=6,
        reward_weights=[0.5, 2.0],
        logging_steps=1,
        log_completions=True,
        eval_strategy="steps",
        eval_steps=3,
        per_device_eval_batch_size=2,
        use_cpu=True,
        bf16=False,
        report_to="none",
        hub_token="open-sesame",
    )
    callbacks = [rollboard.RollboardCallback("mine")]
    trainer = GRPOTrainer(
        str(tiny_model), [length, vowels], config, rows, rows.select([0]), callbacks=callbacks
    )
    trainer.train()
    run = only_run(client)
    assert (run.name, run.task, run.status, run.spec.settings["num_generations"]) == (
        "mine",
        "GRPOTrainer",
        "succeeded",
        2,
    )
    assert "open-sesame" not in run.model_dump_json()
    curves, episodes = client.metrics(run.id), client.episodes(run.id, "train")
    assert curves["reward"] == [
        (row["step"], row["reward"]) for row in trainer.state.log_history if "reward" in row
    ]
    assert [(each.step, each.group) for each in episodes] == [
        (step, group) for step in range(1, 5) for group in (0, 0, 1, 1)
    ]
    means = [fmean(each.reward for each in episodes if each.step == step) for step in range(1, 5)]
    assert means == pytest.approx([reward for _, reward in curves["reward"]])

    (imported,) = client.import_runs(tmp_path / "out")
    assert client.metrics(imported.id) == curves
    assert [(each.step, each.reply, each.rewards) for each in client.episodes(imported.id, "train")] == [
        (each.step, each.reply, each.rewards)
        for each in episodes
        if each.step not in dict(curves["eval_reward"])
    ]
    trainer.log({"eval_late": 1.0})
    wait_until(lambda: "eval_late" in client.metrics(run.id))


@pytest.mark.slow
def test_the_callback_does_not_import_streamlit(home):
    program = [
        sys.executable,
        "-c",
        "import sys; from rollboard import RollboardCallback; print(*sys.modules)",
    ]
    loaded = command(home, program=program).stdout.split()
    assert "transformers" in loaded and "streamlit" not in loaded
