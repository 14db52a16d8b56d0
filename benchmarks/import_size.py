"""Import logs of growing size, to show that time and memory grow no faster.

    .venv/bin/python benchmarks/import_size.py [--megabytes 25 50 100]

Each log has 15 random metrics a step, and is stored by a fresh process into a new data folder.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from rollboard.backend.client.cli.output import print_table
from rollboard.backend.core.home import Home
from rollboard.backend.server.archives.importing import import_file
from rollboard.backend.server.store import open_database
from rollboard.backend.training.jobs.provenance import peak_memory

NAMES = ["reward", "kl", "loss", *(f"rewards/part_{number}/mean" for number in range(12))]

# What opens the file, writes a row, and closes the file.
FORMS: dict[str, tuple[str, Callable[[dict[str, float]], str], str]] = {
    "trainer state": ('{"log_history": [', lambda row: json.dumps(row, indent=2) + ",\n", "{}]}"),
    "JSON Lines": ("", lambda row: json.dumps(row) + "\n", ""),
    "CSV": (",".join(["step", *NAMES]) + "\n", lambda row: ",".join(map(str, row.values())) + "\n", ""),
    "console": ("", lambda row: f"{row}\n", ""),
}


def write_log(path: Path, form: str, size: int) -> None:
    (opening, line, closing), rng, steps = FORMS[form], random.Random(0), count(1)
    with path.open("w") as file:
        written = file.write(opening)
        while written < size:
            written += file.write(line({"step": next(steps), **{name: rng.random() for name in NAMES}}))
        file.write(closing)


def peak_megabytes() -> float:
    return int(str(peak_memory()["peak_memory_bytes"])) / 1e6


def measure(path: Path) -> tuple[float, float]:
    """Import the file. Return the seconds taken, and the megabytes added to the process's peak memory."""
    database = open_database(home := Home(path.parent))
    before, began = peak_megabytes(), time.perf_counter()
    import_file(database, home, path, path.name, None, {})
    return time.perf_counter() - began, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[25, 50, 100])
    sizes, rows = parser.parse_args().megabytes, []
    for form in FORMS:
        rows.append([form])
        for size in sizes:
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, get_context("spawn")) as fresh,
            ):
                write_log(path := Path(folder, "log"), form, size * 10**6)
                rows[-1].append("{:.1f} s, {:.0f} MB".format(*fresh.submit(measure, path).result()))
    print_table(["form", *(f"{size} MB" for size in sizes)], rows)


if __name__ == "__main__":
    main()
