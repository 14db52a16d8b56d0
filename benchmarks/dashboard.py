"""How fast the dashboard is, beside Trackio and MLflow. docs/reference/figures.md has the method.

    .venv/bin/python benchmarks/dashboard.py [--part NAME]... [--keep FOLDER] [--json]

The data is synthetic, and good for timing only. With --keep, stores and the peers' venv are built once.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import dashboard_commands
import dashboard_live
import dashboard_pages
import dashboard_reading
from dashboard_store import large_store

SIZES = {"full": 1.0, "tenth": 0.1}


def measure_each_size(measure, options):
    stores = {
        size: large_store(options.keep / f"store-{size}", SIZES[size]) for size in options.size or SIZES
    }
    return {size: {"store": store.facts, **measure(store)} for size, store in stores.items()}


PARTS = {
    "reading": lambda options: dashboard_reading.measure(options.keep, options.peers_venv),
    "pages": lambda options: measure_each_size(
        lambda store: dashboard_pages.measure(store, options.passes, options.screenshots), options
    ),
    "commands": lambda options: measure_each_size(dashboard_commands.measure, options),
    "new-points": lambda _: dashboard_live.measure_new_points(),
    "slowdown": lambda options: dashboard_live.measure_slowdown(options.steps, options.viewers),
}


def print_tree(values, indent=""):
    for name, value in values.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            print_tree(value, indent + "  ")
        else:
            print(f"{indent + name:<56} {f'{value:.4g}' if isinstance(value, float) else value}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--part", action="append", choices=PARTS, help="Repeatable. Default: all.")
    parser.add_argument("--size", action="append", choices=SIZES, help="Of the store. Default: both.")
    parser.add_argument("--keep", type=Path, help="A folder for what is built, to use again next time.")
    parser.add_argument("--peers-venv", type=Path, help="One with Trackio and MLflow. Default: it is made.")
    parser.add_argument("--passes", type=int, default=3, help="Over all pages, each with a new server.")
    parser.add_argument("--screenshots", type=Path, help="A folder for a picture of each page.")
    parser.add_argument("--steps", type=int, default=20, help="Of each training run.")
    parser.add_argument(
        "--viewers",
        nargs="+",
        choices=dashboard_live.VIEWERS,
        help="A run for each, in turn.",
        default=["none", "remote", "chromium", "remote", "none"],
    )
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), {}
    if "none" not in options.viewers:
        parser.error("--viewers needs `none`, which the others are compared with")
    with tempfile.TemporaryDirectory() as scratch:
        options.keep = (options.keep or Path(scratch)).absolute()
        options.keep.mkdir(parents=True, exist_ok=True)
        for part in options.part or PARTS:
            started = time.perf_counter()
            results[part] = PARTS[part](options)
            print(f"{part} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    print(json.dumps(results, indent=2)) if options.json else print_tree(results)


if __name__ == "__main__":
    main()
