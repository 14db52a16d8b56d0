"""What the release a71fe9b wrote for each task: its specs, and hashes of its cases.

To write the file again, run this as a script with `PYTHONPATH` set to a checkout of that commit.
"""

import json
from pathlib import Path

FILE = Path(__file__).parents[1] / "stores" / "specs" / "a71fe9b.jsonl"
URL = "http://127.0.0.1:1"


def released_tasks():
    """Return a record for each task, by name. `stored` is its spec as the store held it, `file` as YAML."""
    return {each["stored"]["task"]: each for each in map(json.loads, FILE.read_text().splitlines())}


def _record(name):
    # These are the release's module paths.
    from rollboard.backend.jobs.provenance import scenarios_hash
    from rollboard.backend.spec_building import build_spec
    from rollboard.backend.spec_files import to_yaml
    from rollboard.backend.tasks import TASKS, presets_for

    spec = build_spec({"task": name}, presets_for(name))
    record = {"stored": spec.model_dump(mode="json"), "file": to_yaml(spec)}
    if task := TASKS.get(name):
        cases = scenarios_hash([*task.train, *task.validation, *task.held_out])
        record |= {"held_out": len(task.held_out), "scenarios_hash": cases}
    return record


if __name__ == "__main__":
    names = ("bank", "bank-calls", "audit", "flatmate", "maze", "math", URL)
    FILE.write_text("".join(json.dumps(_record(name)) + "\n" for name in names))
