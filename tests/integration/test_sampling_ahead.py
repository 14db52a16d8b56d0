"""Runs whose batches are played by samplers in other processes."""

import threading

import pytest
from support.faulty_server import Corridor, FaultyServer
from support.jobs import run_to_end
from support.processes import sampler_processes, wait_for_run, wait_until
from support.results import results_of
from support.tiny_model import load
from support.vllm_server import LoraServer

from integration.test_resume import at, kill, resumed, settled, stop
from rollboard.backend.config.building import overlay
from rollboard.backend.config.spec import LoraSettings
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.training.models.adapters import add_adapter, save_weights
from rollboard.backend.training.vllm_server import serving_adapter, unload_adapters

RATIO = "sampling/raw_importance_sampling_ratio/max"


@pytest.fixture
def spec(tiny_spec):
    changes = {
        "steps": 6,
        "warm_start": {"source": "none"},
        "rollouts": {"ahead": 1, "constrained": True},
        "grpo": {"learning_rate": 1e-2, "checkpoint_every": 3},
        "sampling": {"max_reply_tokens": 40},
        "evaluation": {"validation_episodes": 3},
    }
    return overlay(tiny_spec, changes)


@pytest.fixture
def endless(tiny_model):
    return {
        "model": str(tiny_model),
        "steps": 100_000,
        "definition": {"system": "Walk.", "template": "{{ observation.position }}", "max_turns": 2},
        "rollouts": {"ahead": 2},
        "grpo": {"checkpoint_every": 100_000},
        "evaluation": {"validate_every": 0, "episodes": 4},
    }


def values(runner, run, name):
    return [value for _, value in runner.metrics(run.id, [name])[name]]


def kill_samplers(home):
    for each in sampler_processes(home):
        each.kill()


def test_each_batch_is_played_by_the_weights_of_the_step_before(runner, home, spec):
    run = run_to_end(runner, spec)
    assert values(runner, run, "staleness") == [0, 1, 1, 1, 1, 1]
    first, *later = values(runner, run, RATIO)
    assert first == pytest.approx(1, abs=1e-3)
    assert max(later) > 1.01
    for part in ("sampling", "environment", "grading", "learning", "waiting"):
        assert len(seconds := values(runner, run, f"time/{part}")) == 6
        assert min(seconds) > 0
    assert run.provenance["weights_changed"]
    assert not sampler_processes(home)
    assert not (home.run_folder(run.id).path / "ahead").exists()


@pytest.mark.slow
def test_dead_samplers_a_stop_and_a_kill_change_no_result(runner, home, spec):
    by_state = {"rollouts": {"ahead": 2, "credit": "state", "exploration": 0.5}, "steps": 9}
    spec = overlay(spec, by_state | {"grpo": {"beta": 0, "refills": 1}})
    unbroken = run_to_end(runner, spec)
    assert values(runner, unbroken, "staleness") == [0, 1] + [2] * 7
    with at("training: Step 1", lambda: kill_samplers(home)), at("training: Step 4", stop):
        run = runner.submit(spec)
    assert (settled(runner).status, settled(runner).resumes_from) == ("stopped", 4)
    with at("training: Step 7", kill):
        resumed(runner, run)
    assert (settled(runner).status, settled(runner).resumes_from) == ("lost", 6)
    assert results_of(runner, home, resumed(runner, run)) == results_of(runner, home, unbroken)


@pytest.mark.slow
def test_samplers_that_keep_dying_fail_the_run(runner, home, spec):
    done = threading.Event()

    def keep_killing():
        while not done.wait(0.2):
            kill_samplers(home)

    threading.Thread(target=keep_killing, daemon=True).start()
    try:
        run = run_to_end(runner, spec, "failed")
    finally:
        done.set()
    assert run.error.startswith("3 samplers died on step 1, the last with signal 9")


@pytest.mark.slow
def test_an_outage_that_two_samplers_meet_pauses_the_run_once_and_it_can_be_stopped(client, home, endless):
    with FaultyServer(Corridor, cap=8) as server:
        run = client.submit({"task": server.url, **endless})
        wait_until(lambda: client.run(run.id).step >= 4, 300)
        server.stop()
        wait_until(lambda: client.run(run.id).status == "paused")
        paused = client.run(run.id)
        server.start()
        wait_until(lambda: client.run(run.id).step > paused.step + 3)
        assert client.run(run.id).status == "running"
        server.stop()
        wait_until(lambda: client.run(run.id).status == "paused")
    client.stop(run.id)
    run = wait_for_run(client, run)
    assert (run.status, run.error, run.resumes_from) == ("stopped", None, run.step)
    assert [each.state for each in run.outages] == ["recovered", "abandoned"]
    assert not any(values(client, run, "episodes/unscored"))
    assert any(values(client, run, "environment/errors"))
    assert not sampler_processes(home)


@pytest.mark.slow
def test_a_lasting_outage_stops_the_run_at_its_last_whole_step(client, endless):
    limits = {"endpoint_outage_seconds": 1, "endpoint_retries": 1}
    with FaultyServer(Corridor, cap=8) as server:
        run = client.submit({"task": server.url, **endless, **limits})
        wait_until(lambda: client.run(run.id).step >= 2, 300)
    run = wait_for_run(client, run)
    assert (run.status, run.resumes_from) == ("stopped", run.step)
    assert run.error.startswith("The server did not come back within 1 s.")
    assert client.metrics(run.id)["reward"][-1][0] == run.step


@pytest.mark.slow
def test_two_ranks_train_on_what_a_sampler_played(client, spec):
    run = wait_for_run(client, client.submit(overlay(spec, {"compute": {"processes": 2}})), 600)
    assert run.status == "succeeded", run.error
    assert values(client, run, "staleness") == [0, 1, 1, 1, 1, 1]


@pytest.mark.slow
def test_samplers_draw_from_each_steps_adapter_on_a_vllm_server(runner, spec, tiny_model):
    with (server := LoraServer(tiny_model)).serving() as url:
        run = run_to_end(runner, overlay(spec, {"compute": {"vllm": "server", "vllm_url": url}}))
    assert (len(set(server.names)), server.loaded) == (6, {})
    first, *later = values(runner, run, RATIO)
    assert first == pytest.approx(1, abs=1e-3)
    assert max(later) > 1.01


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"logprobs_mode": "raw_logprobs"}, "Restart it with --logprobs-mode processed_logprobs"),
        ({"finish_reason": "abort"}, "broke a reply off"),
        ({"load_lora_adapter": None}, "HTTP 404.*VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"),
    ],
)
def test_a_vllm_server_that_cannot_be_trusted_fails_the_run(tiny_model, tmp_path, fault, message):
    add_adapter(model := load(tiny_model), LoraSettings(), 0)
    save_weights(model, tmp_path / "adapter")
    vars(server := LoraServer(tiny_model)).update(fault)
    with (
        server.serving() as url,
        pytest.raises(RollboardError, match=message),
        serving_adapter(url, "run", tmp_path / "adapter", model, 1.0),
    ):
        pass
    assert not server.loaded


def test_only_a_runs_own_adapters_are_cleared_from_a_server():
    (server := LoraServer(None)).loaded = dict.fromkeys(["rollboard-a-1", "rollboard-ab-1", "theirs"])
    with server.serving() as url:
        unload_adapters(url, "a")
    assert list(server.loaded) == ["rollboard-ab-1", "theirs"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tuning": "full"}, "Set tuning to lora"),
        ({"compute": {"vllm": "colocate"}}, "a colocated vLLM belongs to the learner"),
        ({"sampling": {"top_p": 0.9}}, "older replies must be corrected for"),
    ],
)
def test_what_cannot_run_ahead_is_refused(runner, spec, changes, message):
    with pytest.raises(BadInput, match=message):
        runner.submit(overlay(spec, changes))
