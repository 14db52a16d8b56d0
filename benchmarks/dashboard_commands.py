"""How long `rollboard --help` and `rollboard runs` take, from the start of the process to its end."""

import shutil
import time
from contextlib import closing, contextmanager
from statistics import median

from sqlalchemy import delete
from support.live_runs import live_run
from support.planted import RIGHT, WRONG
from support.processes import ROLLBOARD, command, server

from rollboard.backend.server.store import open_database
from rollboard.storage import schema

_REPEATS = 5


def measure(store):
    home, listed = store.home, store.ids["long"][0]

    def seconds(*arguments, holds=listed, before=lambda: None):
        times = []
        for _ in range(_REPEATS):
            before()
            started = time.perf_counter()
            done = command(home, *arguments)
            times.append(time.perf_counter() - started)
            assert done.returncode == 0 and holds in done.stdout, done.stderr
        return median(times)

    results = {"--help": seconds("--help", holds="List runs"), "runs, no runner": seconds("runs")}
    with _temporary_run(home) as run:
        # The command then has to store the job's new events itself.
        step = lambda: run.train([[RIGHT, WRONG] * 8] * 4)  # noqa: E731
        results["runs, no runner, a job going on"] = seconds("runs", before=step)
    with server(home, [*ROLLBOARD, "runner", "--port", "0"]):
        results["runs, runner up"] = seconds("runs")
        results["runs --json, runner up"] = seconds("runs", "--json")
    return {"seconds": results}


@contextmanager
def _temporary_run(home):
    """Yield a live run, and remove it afterwards so that the store can be used again."""
    with live_run(home) as run:
        try:
            yield run
        finally:
            with closing(open_database(home)) as database, database.writing() as connection:
                connection.execute(delete(schema.runs).where(schema.runs.c.id == run.id))
            shutil.rmtree(home.run_folder(run.id).path)
