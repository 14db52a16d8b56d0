"""One job in two processes, through accelerate."""

import os
import subprocess
import sys

import psutil
import pytest
import torch
from support.gated import processes_in
from support.processes import REPOSITORY, wait_for_run, wait_until
from support.results import results_of

from parity.test_same_update import _learner, _one_step, _prepare
from rollboard.backend.config.building import overlay

TWO = {"compute": {"processes": 2, "device": "cpu"}}


@pytest.mark.slow
def test_rewards_and_episodes_are_recorded_once_each(client, home, tiny_spec):
    run = wait_for_run(client, client.submit(overlay(tiny_spec, TWO)))
    assert run.status == "succeeded", run.error
    episodes, curves = client.episodes(run.id, "train"), client.metrics(run.id)
    assert [(each.step, each.group) for each in episodes] == [
        (step, group) for step in range(1, 5) for group in range(3) for _ in range(4)
    ]
    assert len({each.scenario_key for each in episodes}) == 4 * 3
    means = [sum(each.reward for each in episodes if each.step == step) / 12 for step in range(1, 5)]
    assert [reward for _, reward in curves["reward"]] == pytest.approx(means)
    assert [step for step, _ in curves["kl"]] == [1, 2, 3, 4]
    assert (len(client.episodes(run.id)), run.provenance["weights_changed"]) == (4 * 6, True)
    assert home.run_folder(run.id).events(1).read_text().count('"split":"train","policy"') == 4
    wait_until(lambda: not processes_in(home.runs))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["dapo", "grpo"])
def test_two_processes_make_the_update_that_one_does(tiny_model, tmp_path, loss):
    paths = os.pathsep.join([str(REPOSITORY), str(REPOSITORY / "tests")])
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "support.distributed_step", tiny_model, tmp_path, rank, loss],
            env=os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""},
        )
        for rank in "01"
    ]
    assert [each.wait(600) for each in ranks] == [0, 0]
    gradients, log = _one_step(_learner(*_prepare(tiny_model, tmp_path / "one", {"loss_type": loss})))
    for rank in "01":
        theirs, their_log = torch.load(tmp_path / f"{rank}.pt")
        for (name, expected), found in zip(gradients.items(), theirs.values(), strict=True):
            assert (found - expected.cpu()).norm() < 1e-4 * expected.cpu().norm(), name
        for name in ("loss", "kl", "entropy", "grad_norm", "reward", "epoch"):
            assert their_log[name] == pytest.approx(log[name], rel=1e-4), name


@pytest.mark.slow
def test_two_ranks_resume_exactly_after_a_stop_and_after_losing_a_worker(client, home, tiny_spec):
    spec = overlay(overlay(tiny_spec, TWO), {"steps": 60, "evaluation": {"validate_every": 20}})
    expected = results_of(client, home, wait_for_run(client, client.submit(spec), 600))
    run = client.submit(spec)
    wait_until(lambda: client.run(run.id).step >= 3, 600)
    client.stop(run.id)
    stopped = wait_for_run(client, run)
    assert (stopped.status, stopped.resumes_from) == ("stopped", stopped.step)
    client.resume(run.id)
    wait_until(lambda: client.run(run.id).step >= stopped.step + 3, 600)
    (worker,) = psutil.Process(client.run(run.id).pid).children()
    assert {each.laddr.ip for each in worker.net_connections()} == {"127.0.0.1"}
    worker.kill()
    failed = wait_for_run(client, run)
    assert (failed.status, failed.error[:31]) == ("failed", "Process 2 was ended by signal 9")
    assert results_of(client, home, wait_for_run(client, client.resume(run.id), 600)) == expected
