"""Exporting a run: as an archive, as files of its metrics, and as data frames."""

import csv
import io
import json
import math
import os
import signal
import sys
import zipfile

import pandas as pd
import pytest
from support.jobs import inline_runner, run_to_end
from support.logs import TABLE, as_csv, write_file
from support.planted import RIGHT, WRONG, PlantedRun
from support.processes import command, read_files, wait_for_run
from support.released_store import client_of
from support.results import results_of

from rollboard import BadInput, Client
from rollboard.backend.core.home import Home
from rollboard.backend.core.scratch import scratch_folder
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.archives import leftovers
from rollboard.backend.training.jobs.reporter import Reporter


@pytest.fixture
def elsewhere(tmp_path):
    (home := Home(tmp_path / "elsewhere")).path.mkdir()
    with private_runner(home) as url, Client(url, home.token()) as client:
        yield client, home


@pytest.fixture
def planted(home):
    run = PlantedRun(home, name="planted")
    for kl in (0.5, math.nan, -math.inf):
        run.train([[RIGHT, WRONG, {"reward": None}]], kl=kl, **{"=cmd()": 1.0})
    return run.play("base", [WRONG, {"reward": None}]).store()


def contents(client, run):
    shown = client.run(run).model_dump(mode="json", exclude={"cursor"})
    episodes = [
        client.episode(each.id).model_dump(
            exclude={
                "id": True,
                "forks": {"__all__": {"episode", "parent"}},
                "forked_from": {"episode", "parent"},
            }
        )
        for split in ("train", "validation", "held_out", "fork")
        for each in client.episodes(run, split)
    ]
    return shown, episodes, repr(client.metrics(run)), client.log(run)


@pytest.mark.slow
def test_a_trained_run_is_imported_intact_and_its_checkpoints_work(
    runner, home, tiny_spec, elsewhere, tmp_path
):
    (there, other_home), run = elsewhere, runner.submit(tiny_spec)
    runner.supervisor.tick()
    with private_runner(home) as url, Client(url, home.token()) as client:
        client.label(run.id, tags=["kept"], note="A note")
        client.fork(client.episodes(run.id)[0].id, 1, policy="expert")
        client.save_archive(run.id, tmp_path / "run.zip")
        there.import_runs(write_file(tmp_path, as_csv(TABLE)))  # So that episodes get other numbers.
        (arrived,) = there.import_runs(tmp_path / "run.zip")
        for found, sent in zip(contents(there, arrived.id), contents(client, run.id), strict=True):
            assert found == sent
        assert results_of(there, other_home, arrived) == results_of(client, home, client.run(run.id))
        assert [each.import_runs(tmp_path / "run.zip")[0].is_new for each in (client, there)] == [
            False,
            False,
        ]
    played = there.submit(
        {"task": "bank", "kind": "eval", "evaluation": {"policies": [arrived.id], "episodes": 6}}
    )
    assert wait_for_run(there, played).status == "succeeded"
    (pair,) = there.compare([arrived.id, played.id], ["trained", arrived.id]).pairs
    assert (pair.n, pair.ties) == (6, 6)


def test_an_imported_table_still_pairs_after_archiving_and_importing(client, elsewhere, tmp_path):
    (run,) = client.import_runs(write_file(tmp_path, as_csv(TABLE)))
    client.save_archive(run.id, tmp_path / "run.zip")
    assert contents(elsewhere[0], elsewhere[0].import_runs(tmp_path / "run.zip")[0].id) == contents(
        client, run.id
    )


@pytest.mark.slow
def test_a_stopped_run_resumes_in_another_store_as_if_unbroken(runner, home, tiny_spec, tmp_path):
    spec = tiny_spec | {
        "task": "bank-calls",
        "rollouts": {"prompt": "history", "constrained": True},
        "grpo": tiny_spec["grpo"] | {"prompts_per_step": 2, "group_size": 2},
        "evaluation": {"episodes": 2, "validation_episodes": 2, "validate_every": 2},
    }
    expected, report = results_of(runner, home, run_to_end(runner, spec)), Reporter.progress

    def stop_on_the_way(self, phase, detail, *counts):
        report(self, phase, detail, *counts)
        if f"{phase}: {detail}".startswith("training: Step 2"):
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reporter, "progress", stop_on_the_way)
        run = run_to_end(runner, spec, "stopped")
    with client_of(home) as client:
        client.save_archive(run.id, tmp_path / "run.zip")
        sent = contents(client, run.id)
        client.delete(run.id, confirm=run.id)
    with zipfile.ZipFile(tmp_path / "run.zip") as packed:
        assert b"prompt_patch" in packed.read("episodes.jsonl")
    with client_of(other := Home(tmp_path / "elsewhere")) as there:
        (arrived,) = there.import_runs(tmp_path / "run.zip")
        assert contents(there, arrived.id) == sent and there.run(arrived.id).resumes_from == 2
    with inline_runner(other) as elsewhere:
        elsewhere.tick_and_get(elsewhere.queue.resume(arrived.id))
        ended = elsewhere.tick_and_get(arrived.id)
        assert (ended.status, ended.attempt) == ("succeeded", 2)
        assert results_of(elsewhere, other, ended) == expected
    assert len(set(expected["weights"].values())) > 1


def unzipped(path):
    with zipfile.ZipFile(path) as packed:
        return b"".join(map(packed.read, packed.namelist())).decode()


def test_secrets_are_kept_out_as_they_enter(client, home, planted, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "correct-horse-staple")
    monkeypatch.setenv("HF_TOKEN", token := f"hf_{'k' * 34}")
    planted.play("leaky", [{"reply": f"{key} {token}", "system": key}]).store()
    with pytest.raises(BadInput, match="note: it holds one of the runner's tokens"):
        client.label(planted.id, note=f"Made with {token}")
    client.save_archive(planted.id, tmp_path / "run.zip")
    written = [each.decode("latin-1") for each in read_files(home.path).values()]
    assert not any(key in text or token in text for text in [*written, unzipped(tmp_path / "run.zip")])
    assert client.episodes(planted.id)[-1].reply == "$WANDB_API_KEY $HF_TOKEN"


def test_an_archive_redacts_the_log_and_follows_no_link(client, home, planted, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "correct-horse")
    leak = f"correct-horse {home.token()} hf_{'k' * 34} https://ada:battery@host.invalid"
    home.run_folder(planted.id).log.write_text(leak)
    home.run_folder(planted.id).trained_on.symlink_to(home.path / "token")
    client.save_archive(planted.id, tmp_path / "run.zip")
    text = unzipped(tmp_path / "run.zip")
    assert [each for each in ("correct-horse", home.token(), "kkkk", "battery") if each in text] == []
    assert "$WANDB_API_KEY" in text


@pytest.mark.parametrize("password", ["baseline", "scenario", "succeeded"])
def test_text_that_only_looks_like_a_secret_is_archived_as_it_is(
    client, home, planted, elsewhere, tmp_path, monkeypatch, password
):
    monkeypatch.setenv("ROLLBOARD_PASSWORD", password)
    reply = f"{password} postgres://user:example@db.invalid hf_hub_download_with_retries"
    planted.play(password, [{"reply": reply}]).store()
    client.label(planted.id, name=password, tags=[password], note=reply)
    home.run_folder(planted.id).log.write_text(password)
    client.save_archive(planted.id, tmp_path / "run.zip")
    (arrived,) = (there := elsewhere[0]).import_runs(tmp_path / "run.zip")
    assert contents(there, arrived.id) == contents(client, planted.id)
    assert (arrived.name, there.episodes(arrived.id)[-1].reply) == (password, reply)


_KILLED_IMPORT = """
import os, pathlib, sys
from rollboard.backend.client.cli.main import build_cli

def rename(self, target, real=pathlib.Path.rename):
    if sys.argv[2] == "after":
        real(self, target)
    os.kill(os.getpid(), 9)

pathlib.Path.rename = rename
build_cli()(["import", sys.argv[1]])
"""


@pytest.mark.slow
@pytest.mark.parametrize("moving_its_files", ["before", "after"])
def test_a_killed_import_leaves_nothing_once_a_runner_starts(client, planted, tmp_path, moving_its_files):
    client.save_archive(planted.id, archive := tmp_path / "run.zip")
    (other := Home(tmp_path / "elsewhere")).path.mkdir()
    killed = command(other, archive, moving_its_files, program=[sys.executable, "-c", _KILLED_IMPORT])
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert any(other.uploads.iterdir()) and any(other.runs.iterdir())
    with scratch_folder(other.uploads, leftovers.UPLOAD) as in_use, client_of(other) as there:
        assert [*other.uploads.iterdir(), *other.runs.iterdir(), *there.runs()] == [in_use]
        assert there.import_runs(archive)[0].id == planted.id


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda files: files.pop("episodes.jsonl"), "lacks episodes.jsonl"),
        (
            lambda files: files.update({"episodes.jsonl": files["episodes.jsonl"][:-30]}),
            "line 11 of its episodes.jsonl",
        ),
        (
            lambda files: files.update({"rollboard-run.json": b'{"format": 99, "version": "9.0"}'}),
            "Rollboard 9.0",
        ),
    ],
)
def test_a_damaged_or_newer_archive_stores_nothing(client, planted, elsewhere, tmp_path, change, cause):
    client.save_archive(planted.id, tmp_path / "run.zip")
    with zipfile.ZipFile(tmp_path / "run.zip") as packed, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        change(files := {name: packed.read(name) for name in packed.namelist()})
        for name, content in {**files, "../escaped": b"", "job.json": b""}.items():
            bad.writestr(name, content)
    with pytest.raises(BadInput, match=cause):
        elsewhere[0].import_runs(tmp_path / "bad.zip")
    assert (elsewhere[0].runs(), list(elsewhere[1].runs.iterdir())) == ([], [])


def test_each_file_of_metrics_imports_as_the_same_curves(client, home, planted, tmp_path):
    for kind in ("csv", "parquet", "json"):
        (run,) = client.import_runs(write_file(tmp_path, client.metrics_file(planted.id, kind)))
        assert repr(client.metrics(run.id)) == repr(client.metrics(planted.id)), kind
    assert command(home, "export", "planted", "--metrics", tmp_path / "m.csv").returncode == 0
    rows = list(csv.reader((tmp_path / "m.csv").read_text("utf-8-sig").splitlines()))
    assert "'=cmd()" in rows[0] and "'-inf" in rows[3]
    assert json.loads(client.metrics_file(planted.id, "json"))[0]["reward"] == 0.5
    assert list(pd.read_parquet(io.BytesIO(client.metrics_file(planted.id, "parquet")))["step"]) == [1, 2, 3]


def test_the_client_returns_frames(client, planted):
    assert client.metrics_frame(planted.id, ["reward"]).to_dict() == {"reward": {1: 0.5, 2: 0.5, 3: 0.5}}
    assert client.runs_frame().loc[planted.id, "name"] == "planted"
    frame = client.episodes_frame(planted.id, "train", 1)
    assert (frame["reward"].mean(), frame["rewards.task"].count(), frame["success"].mean()) == (0.5, 2, 0.5)
    assert (
        client.episodes_frame(planted.id, "validation").empty
        and client.metrics_frame(planted.id, ["none"]).empty
    )
