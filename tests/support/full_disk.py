"""`python -m support.full_disk FOLDER MODEL`: a run on a small disk that fills up under it."""

import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.server.api.servers import private_runner
from support.processes import wait_for_run, wait_until
from support.results import results_of


def fill(file):
    with file.open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))


def main(folder, model):
    home, filler = Home(Path(folder)), Path(folder, "filler")
    home.runner_settings.write_text("min_free_megabytes = 10")
    spec = {
        "task": "bank",
        "model": model,
        "steps": 40,
        "grpo": {"prompts_per_step": 3, "group_size": 4, "checkpoint_every": 2, "keep_checkpoints": 2},
        "evaluation": {"episodes": 6, "validate_every": 20},
    }
    with private_runner(home) as url, Client(url, home.token()) as client:
        expected = results_of(client, home, unbroken := wait_for_run(client, client.submit(spec)))
        run = client.submit(spec)
        following = client.submit({"kind": "eval", "task": "bank", "evaluation": {"policies": ["expert"]}})
        wait_until(lambda: client.run(run.id).step >= 5)
        wait_until(lambda: fill(filler) or not home.run_folder(run.id).reserve.exists())
        failed = wait_for_run(client, run)
        assert (failed.status, failed.error[:17]) == ("failed", "The disk is full."), failed.error
        wait_until(lambda: "less than 10 MB" in (client.queue().problem or ""))
        assert client.run(following.id).status == "queued"

        fill(filler)
        with pytest.raises(RollboardError, match="disk is full"):
            for number in range(5000):  # The write-ahead log has some room of its own.
                client.label(run.id, note=f"{number} " * 1500)
        assert len(client.runs()) == 3
        client.delete(unbroken.id, confirm=unbroken.id)
        filler.unlink()
        assert wait_for_run(client, following).status == "succeeded"
        assert results_of(client, home, wait_for_run(client, client.resume(run.id))) == expected
        assert "damaged_events" not in client.run(run.id).provenance
    with closing(sqlite3.connect(home.database)) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


if __name__ == "__main__":
    main(*sys.argv[1:])
