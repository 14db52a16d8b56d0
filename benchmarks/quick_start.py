"""Run the quick start once a seed, and report held-out success, time and memory.

    .venv/bin/python benchmarks/quick_start.py [--seeds 0 1 2 3 4] [--json]

Runs go to the usual data folder, so they can be looked at in the dashboard. The exit status is 1 if a
learning target is missed; time and memory are only reported.
"""

import argparse
import json
import sys
from statistics import fmean

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import print_table
from rollboard.backend.client.cli.waiting import wait_for

POLICIES = ("base", "warm-start", "trained", "expert")


def measure(seed: int) -> dict[str, float]:
    with connect() as client:
        run = wait_for(client.submit({"task": "bank", "seed": seed, "name": f"quick-start-seed-{seed}"}))
        if run.status != "succeeded" or run.alerts or not (run.started_at and run.finished_at):
            sys.exit(f"Run {run.id} is {run.status}: {run.error or run.alerts}")
        scores = {policy.name: policy.success_rate or 0.0 for policy in client.compare([run.id]).policies}
        step_times = client.metrics(run.id, ["step_time"])["step_time"]
    return {
        "seed": seed,
        **scores,
        "trained_step": float(str(run.provenance["trained_step"])),
        "step_seconds": fmean(seconds for _, seconds in step_times),
        "run_seconds": (run.finished_at - run.started_at).total_seconds(),
        "peak_gb": float(str(run.provenance["peak_memory_bytes"])) / 1e9,
    }


def targets_met(rows: list[dict[str, float]]) -> dict[str, bool]:
    mean = {name: fmean(row[name] for row in rows) for name in POLICIES}
    return {
        "mean success at least 85%": mean["trained"] >= 0.85,
        "worst success at least 75%": min(row["trained"] for row in rows) >= 0.75,
        "20 points above base and warm start": mean["trained"] - max(mean["base"], mean["warm-start"]) >= 0.2,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rows = [measure(seed) for seed in arguments.seeds]
    targets = targets_met(rows)
    if arguments.json:
        print(json.dumps({"runs": rows, "targets": targets}, indent=2))
    else:
        print_table(list(rows[0]), ([f"{value:.3g}" for value in row.values()] for row in rows))
        print_table(["target", "met"], targets.items())
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
