"""Interpreters for the engines, and the settings of runs that take seconds in them."""

import shlex
from pathlib import Path

SUPPORT = Path(__file__).parent
SMALL = {
    "steps": 4,
    "grpo": {"prompts_per_step": 2, "group_size": 4, "learning_rate": 1e-3, "checkpoint_every": 2},
    "sampling": {"max_reply_tokens": 12},
    "warm_start": {"steps": 4, "learning_rate": 1e-2},
    "evaluation": {"episodes": 4, "validation_episodes": 4, "validate_every": 2},
}


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def divert_module(program, python, stand_in, *arguments):
    """Write a program that is `python`, except that `-m MODULE ...` runs `stand_in ARGUMENTS MODULE ...`."""
    instead = shlex.join(map(str, [python, "-P", SUPPORT / stand_in, *arguments]))
    real = shlex.quote(str(python))
    write_program(program, f'if [ "$1" = -m ]; then shift; exec {instead} "$@"; fi\nexec {real} "$@"')


def add_empty_packages(python, *names):
    """Make a venv seem to have these packages, at version 99."""
    (site,) = Path(python).parents[1].glob("lib/python*/site-packages")
    for name in names:
        (site / f"{name}.py").touch()
        (info := site / f"{name}-99.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 99\n")
