"""Small logs of our own, with the quirks of real ones."""

import csv
import io
import json

from rollboard.backend.integrations.importers.reading import read_runs

ROWS = [
    {"step": 5, "reward": 0.25, "kl": 0.001, "loss": 0.0, "rewards/format/mean": 0.5},
    {"step": 10, "reward": -1.5, "kl": 2.5e-05, "loss": 0.125, "rewards/format/mean": 0.75},
    {"step": 15, "reward": 1.234, "kl": 0.02, "loss": -0.5, "rewards/format/mean": 1.0},
]
CURVES = {name: [(row["step"], row[name]) for row in ROWS] for name in ROWS[0] if name != "step"}
SUMMARY = {
    "step": 15,
    "train_runtime": 12.5,
    "train_loss": 0.7,
    "total_flos": 0.0,
    "train_steps_per_second": 1.2,
}
TABLE = [
    {
        "policy": policy,
        "scenario_id": f"s{case}",
        "seed": 7,
        "total_reward": case / 8 + gain,
        "success": gain > 0,
    }
    for policy, gain in (("base", 0), ("tuned", 0.5))
    for case in range(8)
]


def as_csv(rows, **options):
    writer = csv.DictWriter(
        text := io.StringIO(), list({key: 0 for row in rows for key in row}), lineterminator="\n", **options
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def as_state(rows):
    return json.dumps({"global_step": 15, "max_steps": 15, "log_history": rows}, indent=2)


def as_console(rows, format_value=lambda value: value):
    """Return the rows as tqdm leaves them: the bar, a cleared line, the row, and the bar again."""
    text = "INFO config: {'learning_rate': 1e-06, 'beta': 0.04}\n"
    for row in rows:
        bar = f"\r {row['step']:2}%|##   | {row['step']}/100 [00:05<01:00,  1.00s/it]"
        stale = bar.replace(f"{row['step']}/", f"{row['step'] - 1}/")
        printed = {name: format_value(value) for name, value in row.items() if name != "step"}
        text += f"{stale}\r     \r{printed}\n{bar}"
    return text


def rename_columns(rows, rename):
    return [{rename(name): value for name, value in row.items()} for row in rows]


def write_file(folder, content, name="file"):
    """Write text or bytes to a file, and return its path."""
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def runs_in(folder, content, **mapping):
    return read_runs(write_file(folder, content), mapping)


def curves_in(folder, content, **mapping):
    """Import content that holds one run, and return its curves' points."""
    (run,) = runs_in(folder, content, **mapping)
    return points(run)


def points(run):
    return {name: curve.points() for name, curve in run.curves.items()}
