"""Reading 20 runs by 2,000 steps by 3 of 25 metrics, beside Trackio and MLflow."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from dashboard_store import METRICS, random_curves
from support.planted import PlantedRun
from support.processes import ROLLBOARD, server

from rollboard import Client
from rollboard.backend.core.home import Home
from rollboard.backend.server.store import open_database

RUNS, STEPS, WANTED = 20, 2000, ["reward", "kl", "loss"]
PEERS = {"trackio": "0.47.0", "mlflow": "3.18.2"}
_REPEATS = 3
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
}


def measure(keep, peers_venv):
    curves = [random_curves(seed, STEPS) for seed in range(RUNS)]
    table = np.array([[run[name][1] for name in METRICS] for run in curves]).transpose(0, 2, 1)
    np.savez(keep / "points.npz", table=table, names=METRICS)
    python = _peers_python(peers_venv or keep / "peers-venv")
    results = {
        "rollboard": _measure_rollboard(keep / "reading", table),
        **{peer: _measure_peer(python, peer, keep) for peer in PEERS},
    }
    fastest_peer = min(seconds for peer in PEERS for seconds in results[peer]["seconds"].values())
    speedups = {way: fastest_peer / seconds for way, seconds in results["rollboard"]["seconds"].items()}
    return {**results, "times_the_fastest_peer": speedups}


def _measure_rollboard(folder, table):
    home, note = Home(folder), folder / "filled"
    if not note.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        note.write_text(json.dumps([_log_run(home, rows) for rows in table]))
    ids = json.loads(note.read_text())
    with closing(open_database(home)) as database, database.reading() as connection:
        pages, size = (
            connection.exec_driver_sql(f"PRAGMA page_{each}").scalar() for each in ("count", "size")
        )
    expected = table[:, :, [METRICS.index(name) for name in WANTED]].transpose(0, 2, 1)
    with (
        server(home, [*ROLLBOARD, "serve", "--port", "0", "--no-browser"]) as (_, url),
        Client(url, home.token()) as client,
    ):
        ways = {
            "Client.curves": (lambda: client.curves(ids, WANTED), lambda run, name: run.curves[name].values),
            "Client.metrics": (
                lambda: [client.metrics(each, WANTED) for each in ids],
                lambda run, name: [value for _, value in run[name]],
            ),
        }
        seconds = {}
        for way, (read, values) in ways.items():
            np.testing.assert_array_equal(
                [[values(run, name) for name in WANTED] for run in read()], expected
            )
            seconds[way] = median(_time_call(read) for _ in range(_REPEATS))
    return {"seconds": seconds, "bytes_a_point": pages * size / table.size}


def _log_run(home, rows):
    """Log a run step by step through its event file, so that the store grows as under a real run."""
    run = PlantedRun(home)
    for step, row in enumerate(rows.tolist(), start=1):
        run.reporter.metrics(step, dict(zip(METRICS, row, strict=True)))
    return run.store().id


def _time_call(act):
    started = time.perf_counter()
    act()
    return time.perf_counter() - started


def _peers_python(venv):
    python = venv / "bin" / "python"
    if not (venv / "bin" / "mlflow").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pins = [f"{name}=={version}" for name, version in PEERS.items()]
        subprocess.run([python, "-m", "pip", "install", "-q", *pins], check=True, stdout=sys.stderr)
    return python


def _measure_peer(python, peer, keep):
    script = Path(__file__).with_name("dashboard_peers.py")
    program = [python, "-P", script, peer, keep / peer, keep / "points.npz", str(_REPEATS), *WANTED]
    done = subprocess.run(
        program, env=os.environ | _NO_TELEMETRY, cwd=keep, check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout.splitlines()[-1])
