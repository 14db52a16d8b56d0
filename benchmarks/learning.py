"""Train with all defaults, beside plain GRPO and continued imitation for the same time.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/learning.py results.jsonl [--tasks flatmate] [--seeds 1 2 3]
    ... --url catch http://127.0.0.1:8000 1.0    # An OpenEnv server: a name, its URL, the best reward known.
    ... --tasks --picture docs/images/learning.png    # Train nothing: report the file, and draw its curves.

Each run adds a line to the file, and is skipped the next time. Runs go to the usual data folder, so they can
be looked at in the dashboard. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

from learning_report import TARGETS, draw_curves, print_results, print_targets
from learning_runs import METHODS, Result, Trial, measure

from rollboard.backend.client.cli.connection import connect


def read_results(path: Path) -> list[Result]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [Result.model_validate_json(line) for line in lines]


def run_missing(trial: Trial, methods: list[str], path: Path) -> None:
    """The defaults run first, since the others take their settings and their time."""
    for method in dict.fromkeys(["default", *methods]):
        done = {e.method: e for e in read_results(path) if (e.task, e.seed) == (trial.name, trial.seed)}
        if method in done:
            continue
        with connect() as client:
            result = measure(client, trial, method, done.get("default"))
        if result is not None:
            with path.open("a") as file:
                file.write(result.model_dump_json() + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tasks", nargs="*", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--url", nargs=3, action="append", default=[], metavar=("NAME", "URL", "BEST"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    tasks = [(name, name, None) for name in arguments.tasks]
    tasks += [(name, url, float(best)) for name, url, best in arguments.url]
    for seed in arguments.seeds:
        for name, task, best in tasks:
            run_missing(Trial(name, task, seed, best), arguments.methods, arguments.results)
    results = read_results(arguments.results)
    print_results(results)
    if arguments.picture:
        draw_curves(results, arguments.picture)
    return int(not print_targets(results))


if __name__ == "__main__":
    sys.exit(main())
