"""`python -m support.fuzzing SCHEMATHESIS FOLDER [FLAGS]`: generated requests to a real runner."""

import json
import subprocess
import sys
from pathlib import Path

from rollboard.backend.client.public import Client
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core import locks
from rollboard.backend.core.home import Home
from support.api_surface import full_schema
from support.hosts import RUNNER, require_own_network, running_server
from support.planted import INVALID, RIGHT, WRONG, PlantedRun
from support.processes import environment


def plant(home):
    ids = []
    for seed in (0, 1):
        run = PlantedRun(home, seed=seed)
        for kl in (0.1, float("nan"), 0.2):
            run.train([[RIGHT, WRONG], [INVALID, {"reward": None}]], kl=kl)
        run.play("base", [WRONG, WRONG, RIGHT]).play("trained", [RIGHT, RIGHT, INVALID])
        ids.append(run.store().id)
    return [*ids, PlantedRun(home, status="failed").id]


def with_real_values(schema, runs):
    """Add real run ids, policies and tasks to the values that the schema allows.

    Otherwise nearly every request would stop at an unknown run, or at a spec that names no task.
    """
    known = {
        "run": runs,
        "a": ["base"],
        "b": ["trained"],
        "policy": ["base", "trained"],
        "episode": [1, 2, 13],
    }
    spec = RunSpec.model_json_schema(ref_template="#/components/schemas/Spec{model}")
    components = schema["components"]["schemas"]
    components |= {f"Spec{name}": each for name, each in spec.pop("$defs").items()}
    spec["required"], spec["properties"]["task"] = ["task"], {"enum": ["bank", "maze"]}
    # One setting at a time, since a spec with many drawn values is refused at the first.
    one_setting = {**spec, "maxProperties": 2}
    for operation in (each for path in schema["paths"].values() for each in path.values()):
        for parameter in operation.get("parameters", []):
            if values := known.get(parameter["name"]):
                owner, key = parameter, "schema"
                if parameter["schema"].get("type") == "array":
                    owner, key = parameter["schema"], "items"
                owner[key] = {"anyOf": [{"enum": values}, owner[key]]}
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        if body.get("schema", {}).get("title") == "Values":
            body["schema"] = {"anyOf": [one_setting, spec, body["schema"]]}
    return schema


def main(schemathesis, folder, *flags):
    require_own_network()
    home = Home(Path(folder, "home"))
    home.path.mkdir()
    schema = Path(folder, "schema.json")
    schema.write_text(json.dumps(with_real_values(full_schema(), runs := plant(home))))
    # While this lock is held the runner's supervisor stands by, so a run that is submitted stays queued.
    with locks.try_acquire(home.supervisor_lock), running_server(home, RUNNER, HF_HUB_OFFLINE="1") as url:
        arguments = ["--url", f"{url}/api", "--header", f"Authorization: Bearer {home.token()}"]
        arguments += ["--checks", "not_a_server_error", "--generation-database", "none", "--no-color"]
        arguments += ["--suppress-health-check", "all", "--request-timeout", "120", *flags]
        variables = {name: value for name, value in environment(home).items() if name != "PYTHONPATH"}
        result = subprocess.run([schemathesis, "run", schema, *arguments], cwd=folder, env=variables)
        with Client(url, home.token()) as client:
            assert all(each.started_at is None for each in client.runs() if each.id not in runs)
    assert not list(home.path.glob("runs/*/job.log"))
    sys.exit(result.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
