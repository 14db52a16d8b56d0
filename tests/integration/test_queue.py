"""Slots, the order of the queue, labelling and deleting runs, and the runner's settings."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import psutil
import pynvml
import pytest
from support.gated import GATED, Gate
from support.planted import RIGHT, WRONG, PlantedRun
from support.processes import command, command_json, wait_for_run, wait_until

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.secrets import job_token
from rollboard.backend.server import host
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.scheduling.slots import Slot, Slots
from rollboard.backend.server.settings import RunnerSettings, link_shared_folder, load_settings
from rollboard.backend.server.store import open_database
from rollboard.storage import schema

EXPERT = {"kind": "eval", "task": "bank", "evaluation": {"policies": ["expert"], "episodes": 3}}


def waiting(client):
    return [run.name for run in client.queue().waiting]


@pytest.mark.parametrize(
    ("settings", "taken", "wanted", "given"),
    [
        ({}, [], [1, 1, 1, 0, 0], {0: "GPU 0", 1: "GPU 1", 3: "CPU"}),
        ({}, [["0"]], [2, 1, 0], {2: "CPU"}),
        ({}, [[]], [0, 2], {1: "GPU 0, 1"}),
        ({"jobs_per_gpu": 2}, [["0"]], [1, 1, 1, 1], {0: "GPU 1", 1: "GPU 0", 2: "GPU 1"}),
        ({"gpus": [], "cpu_slots": 2}, [], [1, 2, 1], {0: "CPU", 1: "CPU"}),
    ],
)
def test_slots_go_in_order_and_a_large_job_is_not_starved(settings, taken, wanted, given):
    runs = [
        {"place": place, "sources": {"m": "m"} if gpus else {}, "spec": {"compute": {"processes": gpus}}}
        for place, gpus in enumerate(wanted)
    ]
    slots = Slots(RunnerSettings(**{"gpus": ["0", "1"], **settings}))
    assert {run["place"]: str(slot) for run, slot in slots.assign(runs, list(map(Slot, taken)))} == given


def test_each_job_sees_only_its_own_gpu(home, tiny_spec, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_GPUS", "3,5")
    monkeypatch.setenv("ROLLBOARD_PASSWORD", "not for jobs")
    Gate(home).closed.touch()
    of_a_model = {**GATED, "model": tiny_spec["model"], "evaluation": {"policies": ["base"]}}
    with private_runner(home) as url, Client(url, home.token()) as client:
        runs = [client.submit(each) for each in (of_a_model, of_a_model, GATED, of_a_model)]
        pids = [wait_until(lambda run=run: client.run(run.id).pid) for run in runs[:3]]
        seen = [psutil.Process(pid).environ() for pid in pids]
        assert [each["CUDA_VISIBLE_DEVICES"] for each in seen] == ["3", "5", ""]
        assert "ROLLBOARD_PASSWORD" not in seen[0]
        assert [run.slot for run in client.queue().running] == ["GPU 3", "GPU 5", "CPU"]
        client.stop(runs[1].id)
        assert (
            psutil.Process(wait_until(lambda: client.run(runs[3].id).pid)).environ()["CUDA_VISIBLE_DEVICES"]
            == "5"
        )
        with pytest.raises(BadInput, match="asks for 3 GPUs, and the runner has 2"):
            client.submit({**tiny_spec, "compute": {"processes": 3}})


@pytest.mark.slow
def test_runs_start_in_the_order_that_they_were_moved_to(home, client):
    gate = Gate(home)
    gate.held(client)
    a, b, c, d = (client.submit({**EXPERT, "name": name}) for name in "abcd")
    client.move("c", 1)
    client.move("a", 99)
    client.stop("b")
    assert waiting(client) == ["c", "d", "a"]
    client.resume("b")
    gate.open()
    started = [wait_for_run(client, run).started_at for run in (c, d, a, b)]
    assert started == sorted(started)
    with pytest.raises(BadInput, match="no place in the queue"):
        client.move("a", 1)
    with pytest.raises(BadInput, match="Clone"):
        client.edit("a", {"seed": 1})
    with pytest.raises(BadInput, match="has succeeded"):
        client.resume("a")


def test_a_waiting_run_is_edited_in_its_place_or_cloned(standing):
    first, _ = (standing.submit({"task": "bank", "name": name, "grpo": {"beta": 0.5}}) for name in "ab")
    edited = standing.edit("a", {"epochs": 2, "grpo": {"group_size": 6}})
    assert (edited.id, edited.spec.steps, edited.spec.grpo.group_size, edited.spec.grpo.beta) == (
        first.id,
        None,
        6,
        0.5,
    )
    with pytest.raises(BadInput, match="group_size"):
        standing.edit("a", {"grpo": {"group_size": 1}})
    clone = standing.clone("a", {"seed": 7})
    assert clone.spec == edited.spec.model_copy(update={"seed": 7, "name": None})
    assert waiting(standing) == ["a", "b", clone.name]
    assert [(each.run_id, each.relation) for each in clone.ancestors] == [(first.id, "clone")]
    assert [each.run_id for each in standing.run("a").children] == [clone.id]


def test_one_key_makes_one_run_even_at_the_same_moment(standing):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: standing.submit(EXPERT, key="click").id, range(8)))
    assert [run.id for run in standing.runs()] == list(ids)
    assert standing.submit(EXPERT, key="another").id not in ids


def test_labels_are_searched_and_an_archived_run_is_only_hidden(client, home):
    run, other = PlantedRun(home).id, PlantedRun(home).id
    client.label(run, name="best so far", tags=["größer", " lr ", "lr"], note="Try 100% next.\nOr not.")
    assert (client.run("best so far").tags, client.label(run).note) == (
        ["größer", "lr"],
        "Try 100% next.\nOr not.",
    )
    assert [[each.id for each in client.runs(words)] for words in ("größer", "100%", "[")] == [
        [run],
        [run],
        [],
    ]
    client.label(run, archived=True)
    assert [[each.id for each in client.runs(archived=each)] for each in (False, True)] == [[other], [run]]
    for bad in ({"name": " "}, {"tags": ["x" * 51]}, {"tags": "one"}, {"note": "x" * 10_001}):
        with pytest.raises(BadInput, match=next(iter(bad))):
            client.label(run, **bad)


def test_deleting_needs_a_confirmation_and_takes_all_of_one_run(client, home):
    doomed, kept = (PlantedRun(home).train([[RIGHT, WRONG]]).play("base", [RIGHT]).store().id for _ in "ab")
    with pytest.raises(BadInput, match="cannot be undone"):
        client.delete(doomed, confirm=kept)
    assert "--yes" in command(home, "delete", doomed).stderr
    assert command_json(home, "delete", doomed, "--yes") == {"deleted": doomed}
    with pytest.raises(NotFound):
        client.run(doomed)
    assert [each.name for each in home.runs.iterdir()] == [kept]
    with closing(open_database(home)) as database, database.reading() as connection:
        for table in (schema.episodes, schema.metric_blocks, schema.attempts):
            assert {row.run for row in connection.execute(table.select())} == {2}


def test_a_run_under_way_is_neither_deleted_nor_archived(standing):
    run = standing.submit(EXPERT)
    with pytest.raises(BadInput, match="Stop it"):
        standing.delete(run.id, confirm=run.id)
    with pytest.raises(BadInput, match="Stop it"):
        standing.label(run.id, archived=True)


def test_the_commands_reach_each_action(standing, home, monkeypatch):
    there = {"ROLLBOARD_URL": standing.url}
    standing.submit({**EXPERT, "name": "a"})
    assert command_json(home, "clone", "a", "--name", "b", "--seed", 3, **there)["spec"]["seed"] == 3
    assert command_json(home, "edit", "b", "--set", "seed=4", **there)["spec"]["seed"] == 4
    assert [each["name"] for each in command_json(home, "move", "b", 1, **there)["waiting"]] == ["b", "a"]
    assert command_json(home, "label", "a", "--tag", "x", "--tag", "y", "--untag", "x", **there)["tags"] == [
        "y"
    ]
    assert "needs a CPU slot" in command(home, "queue", **there).stdout
    assert "GB free" in command(home, "host", **there).stdout


def test_a_jobs_token_adds_each_event_once_to_its_own_run_alone(standing, home):
    own, other = (PlantedRun(home, status="running").id for _ in "ab")
    standing.label(other, name=own)

    def send(run, *numbers, event=None):
        batch = [
            {
                "number": n,
                "attempt": 1,
                "time": 0,
                "event": event or {"type": "metrics", "step": n, "values": {"kl": n}},
            }
            for n in numbers
        ]
        headers = {"Authorization": f"Bearer {job_token(home.token(), own)}"}
        return httpx.post(
            f"{standing.url}/api/runs/{run}/events", json=batch, headers=headers, trust_env=False
        )

    assert [send(own, 1, 2).json(), send(own, 2, 3).json()] == [2, 3]
    elsewhere = {"type": "checkpoint", "checkpoint": {"name": "x", "step": 1, "path": f"../{other}"}}
    refusals = send(own, 5), send(own, 4, event=elsewhere), send(other, 1)
    assert [each.status_code for each in refusals] == [422, 422, 401]
    assert (standing.metrics(own), standing.metrics(other)) == ({"kl": [(1, 1), (2, 2), (3, 3)]}, {})


@pytest.mark.slow
def test_eight_writers_and_ten_readers_meet_no_lock(client, home):
    planted, done = [PlantedRun(home) for _ in range(8)], threading.Event()

    def write(run):
        for step in range(12):
            run.train([[RIGHT, WRONG]] * 2).store()  # Each time on a connection of its own.
            client.label(run.id, note=str(step))

    def read(number):
        run, seen = planted[number % 8].id, []
        while not done.is_set():
            client.runs()
            seen.append(len(client.metrics(run, ["reward"]).get("reward", [])))
        return seen

    with ThreadPoolExecutor(18) as pool:
        readers = [pool.submit(read, number) for number in range(10)]
        try:
            list(pool.map(write, planted))
        finally:
            done.set()
    assert all((seen := each.result()) and seen == sorted(seen) for each in readers)
    assert [len(client.episodes(run.id, "train")) for run in planted] == [12 * 4] * 8


def test_the_host_reports_each_gpu_even_one_that_does_not_answer(home, monkeypatch):
    def handle(index):
        if index:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    monkeypatch.setattr(host, "_gpu_count", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda _: "A card")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=40))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=1, total=8))
    found = host.host_usage(home)
    assert [(each.name, each.percent, each.memory_total) for each in found.gpus] == [
        ("A card", 40, 8),
        ("No answer", None, None),
    ]
    assert 0 < found.memory_used < found.memory_total == psutil.virtual_memory().total
    for chosen, visible in (("1", ["1"]), ("", []), ("-1", []), ("GPU-5f3a, 0", ["GPU-5f3a", "0"])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
        assert host.visible_gpus() == visible


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_come_from_the_file_unless_a_variable_overrides_them(home, monkeypatch, encoding):
    home.runner_settings.write_bytes("cpu_slots = 2\r\ngpus = [0, 2]\r\njobs_per_gpu = 3".encode(encoding))
    monkeypatch.setenv("ROLLBOARD_CPU_SLOTS", "4")
    assert load_settings(home) == RunnerSettings(cpu_slots=4, gpus=["0", "2"], jobs_per_gpu=3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("executor = ray", "cannot be read as TOML"),
        ('executor = "slurm"', "executor: Input should be 'local' or 'ray'"),
        ("cpu_slot = 2", "cpu_slot: there is no such setting"),
        ('shared_folder = "shared"', "absolute path"),
        ('ray_address = "ray://head:10001"', "HTTP address"),
    ],
)
def test_bad_settings_are_named(home, text, words):
    home.runner_settings.write_text(text)
    with pytest.raises(BadInput, match=words):
        load_settings(home)


def test_a_shared_folder_never_hides_existing_runs(home, tmp_path):
    PlantedRun(home)
    with pytest.raises(BadInput, match="move what is in"):
        link_shared_folder(home, tmp_path)
    assert not home.runs.is_symlink()
