"""A task whose jobs a test can hold. Each job starts a detached server, as a careless task would."""

from contextlib import suppress

import psutil

from support.processes import wait_until

_SOURCE = """
import json, os, subprocess, sys, time
from pathlib import Path

from rollboard import EnvironmentTask, Step

HERE = Path(__file__).parent
if job := os.environ.get("ROLLBOARD_JOB"):
    server = [sys.executable, "-S", "-c", "import time; time.sleep(3600)"]
    subprocess.Popen(server, cwd=job, start_new_session=True)
    with Path(job, "starts").open("a") as starts:
        print(json.loads(Path(job, "job.json").read_text())["attempt"], file=starts)
    print("The server is up.")
    if (HERE / "broken").exists():
        raise RuntimeError("This task is broken.")


class Gate:
    def reset(self, seed):
        return f"Case {seed}."

    def step(self, reply):
        while (HERE / "closed").exists():
            time.sleep(0.05)
        return Step("Done.", reward=1, done=True, success=True)


def agree(messages):
    return "Yes."


task = EnvironmentTask(environment=Gate, expert=agree, held_out_seeds=range(1000, 1400))
"""
GATED = {
    "kind": "eval",
    "task": "gated:task",
    "endpoint_timeout_seconds": 600,
    "evaluation": {"policies": ["expert"], "episodes": 3},
}


class Gate:
    """Installs the gated task. Its jobs block while the file `closed` exists, and fail if `broken` does."""

    def __init__(self, home):
        self._home = home
        home.tasks.mkdir(exist_ok=True)
        (home.tasks / "gated.py").write_text(_SOURCE)
        self.closed, self.broken = home.tasks / "closed", home.tasks / "broken"

    def held(self, client, values=GATED):
        """Close the gate, submit a run, and return it once its job has its server up and is evaluating."""
        self.closed.touch()
        run = client.submit(values)
        wait_until(lambda: (progress := client.run(run.id).progress) and progress.phase == "evaluating")
        return client.run(run.id)

    def open(self):
        self.closed.unlink()

    def starts(self, run):
        """Return the attempt number of each job that was started for the run."""
        file = self._home.run_folder(run.id).path / "starts"
        return list(map(int, file.read_text().split())) if file.exists() else []


def processes_in(folder):
    """Find processes by working directory, which is independent of how the runner finds them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if f"{process.cwd()}/".startswith(f"{folder.resolve()}/"):
                found.append(process)
    return found
