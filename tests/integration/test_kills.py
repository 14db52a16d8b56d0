"""Surviving SIGKILL at random moments, a full disk, and the kernel's out-of-memory killer."""

import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest
from support.gated import GATED, Gate, processes_in
from support.processes import REPOSITORY, ROLLBOARD, server, wait_for_run, wait_until
from support.results import results_of

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.schemas.events import Envelope

pytestmark = pytest.mark.slow

KILLS = 50
_BYTES_PER_POINT = 13


class BusyRunner:
    """A runner with two slots, which is kept busy with evaluations and one training run at a time."""

    def __init__(self, home, training):
        self.home, self._training, self._stack = home, training, ExitStack()
        home.runner_settings.write_text("cpu_slots = 2")
        self.start()

    def start(self):
        self._stack.close()
        self.process, url = self._stack.enter_context(
            server(self.home, [*ROLLBOARD, "runner", "--port", "0"])
        )
        self.client = self._stack.enter_context(Client(url, self.home.token()))

    def close(self):
        self._stack.close()

    def refill(self, client):
        with suppress(RollboardError):  # The runner may be killed under it.
            runs = client.runs()
            for kind, values in (
                ("train", self._training),
                ("eval", overlay(GATED, {"evaluation": {"episodes": 400}})),
            ):
                own = [run for run in runs if run.kind == kind and run.status != "succeeded"]
                for run in own:
                    client.resume(run.id)
                if not own:
                    client.submit(values)

    def running_job(self, kind):
        found = (self.client.run(run.id) for run in self.client.queue().running if run.kind == kind)
        return next((run for run in found if run.pid), None)

    def wait_for_a_job(self, kind):
        def is_ready():
            self.refill(self.client)
            run = self.running_job(kind)
            return (
                run
                if run and (kind == "eval" or (run.progress and run.progress.phase != "downloading"))
                else None
            )

        return wait_until(is_ready, 600)


def test_fifty_kills_lose_nothing_and_repeat_nothing(home, tiny_spec):
    rng, gate, kills, delays = random.Random(7), Gate(home), Counter(), []
    training = overlay(
        tiny_spec, {"steps": 30, "grpo": {"keep_checkpoints": 2}, "evaluation": {"validate_every": 5}}
    )
    with closing(BusyRunner(home, training)) as busy:
        expected = results_of(busy.client, home, wait_for_run(busy.client, busy.client.submit(training), 600))
        while kills.total() < KILLS:
            victims = rng.choice(
                ["job", "job", "watchdog", "runner", "runner", "job runner", "job watchdog runner"]
            ).split()
            kind, pause = "train" if rng.random() < 0.25 else "eval", rng.uniform(0, 2.5)
            run = busy.wait_for_a_job(kind)
            threading.Timer(rng.uniform(0, pause), busy.refill, [busy.client]).start()
            with suppress(psutil.NoSuchProcess):  # The job ended first, and another moment is drawn.
                job = psutil.Process(run.pid)
                processes = {"job": job, "watchdog": job.parent(), "runner": busy.process}
                time.sleep(pause)
                for name in victims:
                    processes[name].kill()
                kills[" ".join(victims)] += 1
            if "runner" in victims:
                busy.start()
            if victims != ["runner"]:
                killed_at = time.monotonic()
                wait_until(
                    lambda run=run: (now := busy.client.run(run.id)).is_finished or now.attempt > run.attempt,
                    15,
                )
                delays.append(time.monotonic() - killed_at)
        time.sleep(3)
        for run in busy.client.runs():
            if wait_for_run(busy.client, run, 600).status != "succeeded":
                assert busy.client.run(run.id).error
                assert wait_for_run(busy.client, busy.client.resume(run.id), 600).status == "succeeded"
        runs = [busy.client.run(run.id) for run in busy.client.runs()]
        for run in runs:
            assert len(set(starts := gate.starts(run))) == len(starts)
            if run.kind == "train":
                assert results_of(busy.client, home, run) == expected
            else:
                assert sorted(each.seed for each in busy.client.episodes(run.id)) == list(range(1000, 1400))
        wait_until(lambda: not processes_in(home.runs), 15)
    events = _assert_each_event_is_stored_once(home)
    resumes = Counter(run.kind for run in runs for _ in range(run.attempt - 1))
    assert resumes["train"] >= 3 and resumes["eval"] >= 10
    print(f"{kills}; {len(runs)} runs; resumes {resumes}; {events} events; noticed in {max(delays):.1f} s")


def _assert_each_event_is_stored_once(home):
    total = 0
    with closing(sqlite3.connect(home.database)) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert store.execute("PRAGMA foreign_key_check").fetchall() == []
        query = "SELECT id, run, attempts.number, last_event FROM attempts JOIN runs ON runs.number = run"
        for run_id, run, attempt, last_event in store.execute(query).fetchall():
            file = home.run_folder(run_id).events(attempt)
            lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
            written = list(map(Envelope.model_validate_json, lines))
            assert [each.number for each in written] == list(range(1, last_event + 1))
            own = "WHERE run = ? AND attempt = ?", (run, attempt)
            (episodes,) = store.execute(f"SELECT count(*) FROM episodes {own[0]}", own[1]).fetchone()
            (size,) = store.execute(
                f"SELECT total(length(points)) FROM metric_blocks {own[0]}", own[1]
            ).fetchone()
            assert episodes == sum(len(getattr(each.event, "episodes", ())) for each in written)
            assert size == _BYTES_PER_POINT * sum(len(getattr(each.event, "values", ())) for each in written)
            total += len(written)
    return total


def test_a_full_disk(tiny_model, tmp_path):
    mounting = ["unshare", "-rm", "sh", "-ec", 'mount -t tmpfs -o size=80m none "$0"; exec "$@"', tmp_path]
    if subprocess.run([*mounting, "true"], capture_output=True).returncode:
        pytest.skip("This system lets a user mount no small disk.")
    paths = os.pathsep.join([str(REPOSITORY), str(REPOSITORY / "tests")])
    program = [sys.executable, "-m", "support.full_disk", tmp_path, tiny_model]
    done = subprocess.run(
        [*mounting, *program], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-8000:]


@pytest.fixture
def small_cgroup():
    """Yield a cgroup with 30 MB of memory."""
    for parent, limit in (("memory", "memory.limit_in_bytes"), ("", "memory.max")):
        group = Path("/sys/fs/cgroup", parent, f"rollboard-test-{os.getpid()}")
        with suppress(OSError):
            group.mkdir()
            try:
                if (group / limit).exists():
                    (group / limit).write_text(str(30 * 2**20))
                    yield group
                    return
            finally:
                group.rmdir()
    pytest.skip("This user may make no control group with a memory limit.")


def test_a_job_that_the_kernel_kills_is_said_to_have_run_out_of_memory(small_cgroup, client, home, tiny_spec):
    run = client.submit(tiny_spec)
    (small_cgroup / "cgroup.procs").write_text(str(wait_until(lambda: client.run(run.id).pid)))
    lost = wait_for_run(client, run)
    assert (lost.status, lost.error[:30]) == ("lost", "The machine ran out of memory,")
    assert wait_for_run(client, client.resume(run.id)).status == "succeeded"
