"""Whole runs and commands on a URL, through outages."""

import itertools
import json
import subprocess
from statistics import fmean

import pytest
from support.faulty_server import Corridor, FaultyServer, Quiz
from support.processes import ROLLBOARD, command, command_json, strict_json, wait_for_run, wait_until

from rollboard.backend.config.building import overlay
from rollboard.backend.core.errors import BadInput

RANDOM = {"kind": "eval", "evaluation": {"policies": ["random"]}}


@pytest.fixture
def training(tiny_model):
    return {
        "model": str(tiny_model),
        "steps": 100_000,
        "definition": {"system": "Walk.", "template": "{{ observation.position }}", "max_turns": 2},
        "grpo": {"checkpoint_every": 100_000},
        "sampling": {"max_reply_tokens": 16},
        "warm_start": {"source": "none"},
        "evaluation": {"validate_every": 0, "episodes": 4},
    }


def wait_for_status(client, run, status):
    wait_until(lambda: client.run(run.id).status == status or client.run(run.id).is_finished)
    assert client.run(run.id).status == status, client.log(run.id)
    return client.run(run.id)


@pytest.mark.slow
def test_from_a_url_to_a_trained_policy_on_one_session(home, tiny_model):
    class Door(Corridor):
        """Only `right` pays."""

        def step(self, action):
            observation, _, _ = super().step(action)
            return observation, action["move"] == "right", True

    settings = [
        *(
            "warm_start.steps=80",
            "warm_start.learning_rate=1e-2",
            "grpo.learning_rate=1e-3",
            "grpo.group_size=16",
            "evaluation.patience=null",
        ),
        *("definition.system=Walk.", "definition.fields=[position]", "definition.success=reward == 1"),
    ]
    flags = ["--model", tiny_model, "--steps", 15, *itertools.chain(*(("--set", each) for each in settings))]
    with FaultyServer(Door, cap=1) as server:
        run = command_json(home, "train", server.url.removeprefix("http://"), *flags, "--wait")
    metrics = command_json(home, "metrics", run["id"])
    rewards = [value for _, value in metrics["reward"]]
    assert fmean(rewards[:2]) < 0.6 < 0.8 < fmean(rewards[-3:])
    assert {value for _, value in metrics["episodes/unscored"] + metrics["environment/errors"]} == {0}
    assert len(metrics["environment/latency_median"]) == 15
    assert (
        command_json(home, "compare", run["id"])["policies"][-1].items()
        >= {"name": "trained", "success_rate": 1}.items()
    )


@pytest.mark.slow
def test_inspect_draft_play_and_eval(home):
    with FaultyServer(Corridor, cap=2) as server:
        report = command_json(home, "inspect", server.url, "--reset", '{"lenght": 2, "seed": 5}')
        task = home.path / "task.yaml"
        task.write_text(command(home, "draft", server.url, "--reset", '{"length": 2}').stdout)
        played = command(home, "play", task, '{"move": "left"}', "random", "--seed", 1, "--save")
        bare = command(home, "play", task, "left", HF_HUB_OFFLINE="1")
        won = command(home, "play", task, '{"move": "right"}')
        run = command_json(home, "eval", task, "--policy", "random", "--wait")
    assert "Write an action as JSON" in bare.stderr and "ended the episode" in won.stdout
    assert (report["ok"], report["max_sessions"], report["replayable"]) == (True, 2, True)
    assert [each["code"] for each in report["findings"]] == ["reset_argument_ignored"]
    assert '"position": -1' in played.stdout
    assert "Turn 2, by random" in command(home, "replay", played.stderr.split()[-1]).stdout
    assert run["spec"]["definition"]["scenarios"][0]["reset"] == {"length": 2}
    (policy,) = command_json(home, "compare", run["id"])["policies"]
    assert (policy["scored"], policy["invalid"]) == (policy["cases"], 0)
    assert 0 < policy["success_rate"] < 1, "the rule was drafted from the observations"


@pytest.mark.slow
def test_a_dead_url_fails_its_inspection_and_starts_no_run(home, dead_url):
    inspected, launched = (command(home, name, dead_url, "--json") for name in ("inspect", "train"))
    assert (inspected.returncode, strict_json(inspected.stdout)["findings"][0]["code"]) == (1, "unreachable")
    assert (launched.returncode, launched.stdout) == (2, "")
    assert launched.stderr.startswith("Error: unreachable: Could not connect")


@pytest.mark.slow
def test_a_bundled_environment_is_served_and_trains_as_a_url(home):
    program = [*ROLLBOARD, "env", "serve", "bank", "--port", "0", "--max-sessions", "3"]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        try:
            report = command_json(home, "inspect", process.stdout.readline().split()[-1])
        finally:
            process.kill()
    assert report["description"]["url"].startswith("http://127.0.0.1:")
    assert (report["can_train"], report["max_sessions"]) == (True, 3)
    assert {each["severity"] for each in report["findings"]} == {"note"}


@pytest.mark.slow
def test_a_server_whose_cases_never_recur_is_evaluated_but_not_trained_on(client, training):
    counter = itertools.count()

    class Endless(Quiz):
        def reset(self, **_):
            return super().reset(next(counter))

    with FaultyServer(Endless) as server:
        with pytest.raises(BadInput, match=r"^seed_ignored: .* can be evaluated but not trained on"):
            client.submit({"task": server.url, "model": training["model"]})
        run = wait_for_run(client, client.submit({"task": server.url, **RANDOM}))
    assert client.compare([run.id]).policies[0].scored == 32
    assert "seed_ignored" in [alert.code for alert in run.alerts]


def test_a_server_without_rewards_gives_episodes_and_no_number(client):
    class Unpaid(Quiz):
        def step(self, action):
            return {}, None, True

    with FaultyServer(Unpaid) as server:
        run = wait_for_run(client, client.submit({"task": server.url, **RANDOM}))
    (policy,) = client.compare([run.id]).policies
    assert (run.status, policy.unscored, policy.mean_reward) == ("succeeded", 32, None)
    assert [alert.code for alert in run.alerts] == ["unscored", "no_reward"]


@pytest.mark.slow
def test_an_outage_pauses_a_run_which_goes_on_by_itself_and_can_be_stopped(client, training):
    with FaultyServer(Corridor, cap=2) as server:
        run = client.submit({"task": server.url, **training})
        wait_until(lambda: client.run(run.id).step >= 1)
        server.stop()
        paused = wait_for_status(client, run, "paused")
        server.start()
        wait_until(lambda: client.run(run.id).step > paused.step + 1)
        assert client.run(run.id).status == "running"
        server.stop()
        wait_for_status(client, run, "paused")
    client.stop(run.id)
    run = wait_for_run(client, run)
    assert (run.status, run.error) == ("stopped", None)
    assert [each.name for each in run.checkpoints] == [f"checkpoint-{run.step}"]
    assert [(each.step, each.state) for each in run.outages] == [
        (paused.step + 1, "recovered"),
        (run.step + 1, "abandoned"),
    ]
    metrics = {name: dict(series) for name, series in client.metrics(run.id).items()}
    assert metrics["environment/errors"][paused.step + 1] > 0
    assert not any(metrics["episodes/unscored"][step] for step in range(1, run.step + 1))


@pytest.mark.slow
def test_a_lasting_outage_stops_a_run_with_a_checkpoint(client, home, training):
    with FaultyServer(Corridor, cap=2) as server:
        run = client.submit(
            {"task": server.url, **training, "endpoint_outage_seconds": 1, "endpoint_retries": 1}
        )
        wait_until(lambda: client.run(run.id).step >= 1)
    run = wait_for_run(client, run)
    assert run.status == "stopped"
    assert run.error.startswith("The server did not come back within 1 s.")
    state = home.run_folder(run.id).checkpoints / f"checkpoint-{run.step}" / "trainer_state.json"
    assert json.loads(state.read_text())["global_step"] == run.step
    assert (
        client.check({"task": "bank", "model": f"{run.id}:checkpoint-{run.step}"}).warm_start.source == "none"
    )
    assert client.metrics(run.id)["reward"][-1][0] == run.step
    assert "unscored" in [alert.code for alert in run.alerts]


@pytest.mark.slow
def test_an_outage_in_the_warm_start_keeps_what_was_learnt(client, training):
    warm = {
        "warm_start": {"source": "random", "steps": 100_000},
        "endpoint_outage_seconds": 1,
        "endpoint_retries": 1,
    }
    with FaultyServer(Corridor, cap=2) as server:
        run = client.submit({"task": server.url, **overlay(training, warm)})
        wait_until(lambda: "warm_start/loss" in client.metrics(run.id))
    run = wait_for_run(client, run)
    assert (run.status, [each.name for each in run.checkpoints]) == ("stopped", ["checkpoint-0"])


@pytest.mark.slow
def test_an_evaluation_that_loses_its_server_finishes_with_its_unscored_count(client):
    with FaultyServer(Corridor, cap=2) as server:
        evaluation = {"policies": ["random"], "episodes": 3000}
        run = client.submit(
            {"task": server.url, **RANDOM, "evaluation": evaluation, "endpoint_outage_seconds": 1}
        )
        wait_until(lambda: client.run(run.id).held_out_episodes)
    run = wait_for_run(client, run)
    (policy,) = client.compare([run.id]).policies
    assert (run.status, policy.scored + policy.unscored, policy.invalid) == ("succeeded", 3000, 0)
    assert policy.scored >= 32 < policy.unscored
    assert sum(count for _, count in client.metrics(run.id)["episodes/unscored"]) == policy.unscored


@pytest.mark.slow
def test_1000_episodes_of_a_whole_run_with_faults_from_the_preflight_on(client):
    rewards = []
    for share in (0, 0.1):
        with FaultyServer(Corridor, cap=8, fault_share=share, delay=1.5) as server:
            evaluation = {"policies": ["random"], "episodes": 1000}
            values = {"task": server.url, **RANDOM, "evaluation": evaluation, "endpoint_timeout_seconds": 1}
            run = wait_for_run(client, client.submit(values), 900)
        rewards.append([each.reward for each in client.episodes(run.id)])
    print(server.counts, "unscored:", rewards[1].count(None))
    assert server.counts["faulty connections"] > 90
    assert all(faulty in (clean, None) for clean, faulty in zip(*rewards, strict=True))
    assert (len(rewards[0]), rewards[0].count(None)) == (1000, 0)
    assert rewards[1].count(None) <= 3
