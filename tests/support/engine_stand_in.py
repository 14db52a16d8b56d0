"""Stands in for an engine's script, in an interpreter with no packages. It trains nothing.

Its arguments are a JSON file, the script's module and the plan. In the file, `rollouts` are given for every
case, and `then` is run after each step.
"""

import json
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

from rollboard.backend.training.engines.job_client import run_plan

_, file, module, *arguments = sys.argv
sys.argv[1:] = arguments
given = json.loads(Path(file).read_text())


def train(plan, job):
    import_module(module)  # The real one needs no package to be imported either.
    Path("variables.json").write_text(json.dumps(dict(os.environ)))
    first = int(Path(plan["resume"], "step").read_text()) + 1 if plan["resume"] else 1
    cases = range(plan["spec"]["grpo"]["prompts_per_step"])
    for step in range(first, plan["steps"] + 1):
        advantages = job.score([{"case": case, "rollouts": given["rollouts"]} for case in cases])
        Path("advantages.json").write_text(json.dumps(advantages))
        exec(given.get("then", ""))
        should_save, should_stop = job.end_step(step, {"loss": 1 / step})
        if should_save:
            saved = Path(shutil.copytree(plan["adapter"] or plan["model"], f"saved-{step}"))
            (saved / "step").write_text(str(step))
            job.hand_over(step, saved)
        if should_stop:
            return


run_plan(train)
