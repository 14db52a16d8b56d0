"""Train on bank-calls with no expert, beside plain GRPO and imitation, and report held-out success.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/learning.py [--methods state grpo imitation] [--seeds 1 2 3]

All three have the same constraint and prompt. Runs go to the usual data folder, so they can be looked at in
the dashboard. The exit status is 1 if `state` misses a target.
"""

import argparse
import json
import sys
from statistics import fmean
from typing import Any

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import print_table
from rollboard.backend.client.cli.waiting import wait_for
from rollboard.backend.config.building import overlay

METHODS: dict[str, dict[str, Any]] = {
    "state": {},
    "grpo": {"rollouts": {"credit": "episode", "exploration": 0}, "grpo": {"learning_rate": 2e-4}},
    "imitation": {"steps": 0, "warm_start": {"source": "expert", "steps": 80, "examples_per_step": 16}},
}


def measure(method: str, seed: int) -> dict[str, Any]:
    own = {"seed": seed, "name": f"learning-{method}-seed-{seed}", "evaluation": {"temperature": 1}}
    with connect() as client:
        run = wait_for(client.submit(overlay({"task": "bank-calls", **METHODS[method]}, own)))
        if run.status != "succeeded" or not (run.started_at and run.finished_at):
            sys.exit(f"Run {run.id} is {run.status}: {run.error}")
        success = {each.name: each.success_rate for each in client.compare([run.id]).policies}
    return {
        "method": method,
        "seed": seed,
        "base": success["base+greedy"],
        "base_sampled": success["base"],
        "trained": success["trained+greedy"],
        "trained_sampled": success["trained"],
        "trained_step": run.provenance["trained_step"],
        "minutes": (run.finished_at - run.started_at).total_seconds() / 60,
    }


def targets_met(rows: list[dict[str, Any]]) -> dict[str, bool]:
    if not (rows := [row for row in rows if row["method"] == "state"]):
        return {}
    trained, base = (fmean(row[name] for row in rows) for name in ("trained", "base"))
    return {
        "mean success at least 85%": trained >= 0.85,
        "worst success at least 75%": min(row["trained"] for row in rows) >= 0.75,
        "40 points above the constrained base": trained - base >= 0.4,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rows = [measure(method, seed) for seed in arguments.seeds for method in arguments.methods]
    targets = targets_met(rows)
    if arguments.json:
        print(json.dumps({"runs": rows, "targets": targets}, indent=2))
    else:
        cells = (
            [f"{each:.3g}" if isinstance(each, float) else str(each) for each in row.values()] for row in rows
        )
        print_table(list(rows[0]), cells)
        print_table(["target", "met"], targets.items())
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
