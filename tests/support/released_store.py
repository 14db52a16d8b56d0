"""A small store of real runs. When the format is new: `PYTHONPATH=tests python -m support.released_store`."""

import json
import os
import platform
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import rollboard
from rollboard.backend.core.home import Home
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.archives.format import FORMAT
from rollboard.storage.database import REVISIONS
from support.logs import ROWS, TABLE, as_csv, as_state, write_file
from support.processes import REPOSITORY, wait_for_run, wait_until

STORES = REPOSITORY / "tests" / "stores"


@contextmanager
def client_of(home, dump=None):
    """Yield a client of a runner on `home`, whose store is first loaded from the SQL `dump`, if given."""
    home.path.mkdir(exist_ok=True)
    if dump is not None:
        with closing(sqlite3.connect(home.database)) as connection:
            connection.executescript(dump)
    with private_runner(home) as url, rollboard.Client(url, home.token()) as client:
        yield client


def stored_facts(client, run_id):
    """Return what is stored of a run, without derived values, which a later release may correct."""
    fields = {"name", "status", "tags", "note", "spec", "provenance", "created_at", "step"}
    splits = ("train", "validation", "held_out", "fork")
    episodes = (client.episode(each.id) for split in splits for each in client.episodes(run_id, split))
    return {
        **client.run(run_id).model_dump(mode="json", include=fields),
        "metrics": {name: repr(points) for name, points in client.metrics(run_id).items()},
        "episodes": [
            each.model_dump(mode="json", include={"policy", "step", "reward", "advantage", "episode"})
            for each in episodes
        ],
    }


def _fill(client, folder):
    from support.tiny_model import save_tiny_model

    (model := folder / "tiny").mkdir()
    small = {"grpo": {"prompts_per_step": 1, "group_size": 2}, "warm_start": {"source": "none"}, "steps": 2}
    evaluation = {"episodes": 1, "validation_episodes": 1}
    values = {
        "task": "bank",
        "name": "trained",
        "model": str(save_tiny_model(model)),
        "evaluation": evaluation,
    }
    run = wait_for_run(client, client.submit(values | small))
    client.label(run.id, tags=["kept"], note="A note")
    client.fork(client.episodes(run.id)[0].id, 1, policy="expert")
    scripted = {"kind": "eval", "evaluation": {"policies": ["random"], "episodes": 1}}
    sweep = client.submit_sweep({"task": "maze", **scripted, "sweep": {"seeds": [0, 1]}})
    wait_until(lambda: client.sweep(sweep.id).is_finished)
    packed = {"task": "bank-calls", "name": "turns", "kind": "eval", "rollouts": {"prompt": "history"}}
    wait_for_run(client, client.submit(packed | {"evaluation": {"policies": ["expert"], "episodes": 2}}))
    client.import_runs(write_file(folder, as_state(ROWS), "log.json"))
    client.import_runs(write_file(folder, as_csv(TABLE[6:10]), "table.csv"))
    with rollboard.init("attached") as attached:
        attached.log({"reward": 0.5, "kl": float("nan")}, 1)
        attached.log_replies(["2 + 2?"] * 2, ["4", "5"], [1, None], step=1)
    wait_until(lambda: [each for each in client.runs("attached") if each.is_finished])


def _make(folder):
    os.environ["ROLLBOARD_HOME"] = str((home := Home(folder / "home")).path)
    with client_of(home) as client:
        _fill(client, folder)
    with closing(sqlite3.connect(home.database)) as connection:
        dump = "\n".join(connection.iterdump()) + "\n"
    dump = dump.replace(str(folder), "/data").replace(platform.platform(), platform.system())
    (STORES / f"{REVISIONS[-1]}.sql").write_text(dump)
    with client_of(Home(folder / "again"), dump) as client:
        facts = {run.id: stored_facts(client, run.id) for run in client.runs()}
        (STORES / f"{REVISIONS[-1]}.json").write_text(json.dumps(facts) + "\n")
        if not (archive := STORES / f"archive-{FORMAT}.zip").exists():
            client.save_archive("turns", archive, checkpoints=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _make(Path(scratch))
