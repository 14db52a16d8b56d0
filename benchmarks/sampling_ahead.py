"""Train the quick start with and without `rollouts.ahead`, and compare speed and success.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/sampling_ahead.py [--part speed|success] [--seeds 1 2 3]

Speed: the environment is slowed until a batch waits for it as long as the model works. Success is measured
without that delay, since a run's results do not depend on its timing. Runs go to the usual data folder.
"""

import argparse
import json
import sys
import time
from statistics import fmean
from typing import Any

from rollboard import Client
from rollboard.backend.client.cli.connection import connect
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.tasks.bank.simulator import BankSimulator
from rollboard.backend.schemas.runs import Run

_SKIPPED_STEPS = 2  # Nothing can be played ahead of the first.
_TRIAL_DELAY = 6.0
_PARTS = ("sampling", "environment", "learning", "waiting")


class SlowBank(BankSimulator):
    delay = 0.0

    def step(self, action: Any) -> Any:
        time.sleep(self.delay)
        return super().step(action)


def train(client: Client, values: dict[str, Any]) -> Run:
    run = client.wait(client.submit({"task": "bank", **values}))
    return run if run.status == "succeeded" else sys.exit(f"Run {run.id} is {run.status}: {run.error}")


def time_steps(
    client: Client, start: dict[str, Any], steps: int, ahead: int, delay: float
) -> dict[str, float]:
    """Return the mean seconds of a step, and of each of its parts."""
    SlowBank.delay = 0.0  # The preflight is no part of it.
    evaluation = {"validate_every": 0, "episodes": 1}
    values = {"task": "bank", **start, "steps": steps, "rollouts": {"ahead": ahead}, "evaluation": evaluation}
    run = client.submit(values)
    while not (run := client.run(run.id)).is_finished:
        SlowBank.delay = delay if run.progress and run.progress.phase == "training" else 0.0
        time.sleep(0.2)
    curves = client.metrics(run.id, ["step_time", *(f"time/{each}" for each in _PARTS)])
    return {name: fmean(value for _, value in points[_SKIPPED_STEPS:]) for name, points in curves.items()}


def measure_speed(client: Client) -> dict[str, Any]:
    warm = train(client, {"steps": 0, "evaluation": {"episodes": 1}})
    with serve_simulator(SlowBank) as url:
        start = {"model": warm.id, "endpoint": url}
        # Sampling hides the first seconds of a delay, so a trial with a longer one shows how many.
        trial = time_steps(client, start, 4, 0, _TRIAL_DELAY)
        delay = _TRIAL_DELAY - trial["time/environment"] + trial["time/sampling"] + trial["time/learning"]
        found = {ahead: time_steps(client, start, 8, ahead, delay) for ahead in (0, 1, 2)}
    ratios = {ahead: found[0]["step_time"] / each["step_time"] for ahead, each in found.items()}
    return {"delay": delay, "seconds": found, "steps_an_hour_ratio": ratios}


def measure_success(client: Client, seed: int, ahead: int) -> float | None:
    run = train(client, {"seed": seed, "rollouts": {"ahead": ahead}})
    return client.compare([run.id], ["trained"]).policies[0].success_rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--part", choices=["speed", "success"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    with connect() as client:
        if arguments.part != "success":
            print(json.dumps(measure_speed(client), indent=2), flush=True)
        for seed in arguments.seeds if arguments.part != "speed" else ():
            rates = {ahead: measure_success(client, seed, ahead) for ahead in (0, 2)}
            print(json.dumps({"seed": seed, "success": rates}), flush=True)
