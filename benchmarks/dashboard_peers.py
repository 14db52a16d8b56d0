"""Runs in the peers' own venv: stores the benchmark's points in Trackio or MLflow, and times reading them.

Each is read in-process, with no server, in every way that it offers for whole curves.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

PROJECT = "benchmark"


def trackio_readers(folder, table, names, wanted):
    """Store the points in Trackio if they are not there yet, and return its ways to read them, by name."""
    os.environ["TRACKIO_DIR"] = str(folder)
    from trackio.sqlite_storage import SQLiteStorage as Store

    runs = [f"run-{place}" for place in range(len(table))]
    if not (folder / "filled").exists():
        for run, rows in zip(runs, table, strict=True):
            logs = [dict(zip(names, row, strict=True)) for row in rows.tolist()]
            Store.bulk_log(PROJECT, run, logs, steps=list(range(1, len(logs) + 1)), run_id=run)
        (folder / "filled").touch()

    def logs_batch():
        found = Store.get_logs_batch(PROJECT, [{"run": run, "run_id": run} for run in runs])
        return [log[name] for run in found for log in run["logs"] for name in wanted]

    def metric_values():
        return [
            point["value"]
            for run in runs
            for name in wanted
            for point in Store.get_metric_values(PROJECT, run, name, run_id=run)
        ]

    def own_sql():
        """What `trackio query` runs, with its row limit lifted."""
        columns = ", ".join(f"json_extract(CAST(metrics AS TEXT), '$.{name}') AS {name}" for name in wanted)
        found = Store.query_project(PROJECT, f"SELECT run_id, step, {columns} FROM metrics", max_rows=10**6)
        return [row[name] for row in found["rows"] for name in wanted]

    return {"get_logs_batch": logs_batch, "get_metric_values": metric_values, "query_project": own_sql}


def mlflow_readers(folder, table, names, wanted):
    """Store the points in MLflow if they are not there yet, and return its ways to read them, by name."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    if not (folder / "filled").exists():
        experiment, runs = client.create_experiment(PROJECT, str(folder / "artifacts")), []
        for rows in table:
            runs.append(client.create_run(experiment).info.run_id)
            points = [
                Metric(name, value, step, step)
                for step, row in enumerate(rows.tolist(), start=1)
                for name, value in zip(names, row, strict=True)
            ]
            client.log_batch(runs[-1], points)
        (folder / "filled").write_text(json.dumps(runs))
    runs, store = json.loads((folder / "filled").read_text()), client._tracking_client.store

    def history():
        return [
            each.value for run in runs for name in wanted for each in client.get_metric_history(run, name)
        ]

    def history_bulk():
        """What its own UI's bulk route calls."""
        return [each.value for name in wanted for each in store.get_metric_history_bulk(runs, name, 10**6)]

    return {"get_metric_history": history, "get_metric_history_bulk": history_bulk}


def main(peer, folder, points_file, repeats, *wanted):
    from importlib.metadata import version

    folder, points = Path(folder), np.load(points_file)
    table, names = points["table"], points["names"].tolist()
    folder.mkdir(exist_ok=True)
    expected = np.sort(table[:, :, [names.index(name) for name in wanted]], axis=None)
    seconds = {}
    for way, read in {"trackio": trackio_readers, "mlflow": mlflow_readers}[peer](
        folder, table, names, wanted
    ).items():
        np.testing.assert_allclose(np.sort(read()), expected)  # It also warms every cache.
        times = []
        for _ in range(int(repeats)):
            started = time.perf_counter()
            read()
            times.append(time.perf_counter() - started)
        seconds[way] = median(times)
    size = sum(each.stat().st_size for each in folder.glob("*.db*"))
    print(json.dumps({"version": version(peer), "seconds": seconds, "bytes_a_point": size / table.size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
