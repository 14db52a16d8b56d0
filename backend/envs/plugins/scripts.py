"""Users' own training scripts in the tasks folder: their parameters and their command line.

A script declares itself in a `[tool.rollboard]` table in a PEP 723 comment block, so it is read without being
run.
"""

import math
import re
import shlex
import sys
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rollboard.backend.config.outside_spec import OutsideSpec
from rollboard.backend.config.references import SCRIPT_NAME
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import is_secret_name, redact_secrets
from rollboard.backend.core.text import decode
from rollboard.backend.schemas.tasks import Parameter, Script

_HEAD_BYTES = 64 * 1024
_MAX_PARAMETERS = 100
# PEP 723's inline metadata.
_BLOCK = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)*?)# /// *$", re.MULTILINE)
_MENTION = re.compile(r"^#\s*\[tool\.rollboard[].]", re.MULTILINE)
_PARAMETER_NAME = re.compile(r"[A-Za-z][\w-]{0,59}", re.ASCII)
_RESERVED = ("task", "kind", "name", "sweep")
_KEYS = ("description", "interpreter", "gpus", "parameters")


def has_script_header(path: Path) -> bool:
    """Return whether the start of a file has a `[tool.rollboard]` comment."""
    return _MENTION.search(_read_head(path)) is not None


def read_script(path: Path) -> Script:
    """Parse a script's comment block. Raises BadInput that says what is wrong with it."""
    try:
        if (block := _BLOCK.search(_read_head(path))) is None:
            raise ValueError(
                "it needs comment lines from `# /// script` to `# ///`, with [tool.rollboard] among them"
            )
        table = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))["tool"]["rollboard"]
        if unknown := table.keys() - set(_KEYS):
            raise ValueError(f"[tool.rollboard] has no {min(unknown)}; use {', '.join(_KEYS)}")
        return _parse_script(path.name, table)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{path.name}: {problem['loc'][0]}: {problem['msg']}.") from None
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise BadInput(
            f"{path.name}: [tool.rollboard] and its parameters must be tables within the block."
        ) from None
    except ValueError as error:
        raise BadInput(f"{path.name}: {error}.") from None


def find_script(home: Home, name: str) -> Script:
    """Read the script of this name in the tasks folder. Raises BadInput if there is none."""
    if not SCRIPT_NAME.fullmatch(name) or not (path := home.tasks / name).is_file():
        raise BadInput(
            f"task: {name} is not in the runner's tasks folder, {home.tasks}. Code is taken from there alone."
        )
    if not has_script_header(path):
        raise BadInput(
            f"task: {name} has no [tool.rollboard] comment, so it is not a script. "
            f"For a task that it defines, give {path.stem}:NAME."
        )
    return read_script(path)


def build_script_spec(script: Script, values: Mapping[str, Any]) -> OutsideSpec:
    """Check submitted values against a script's parameters, and return the run's spec.

    In `values`, the parameters are top-level keys beside `task` and `name`. Missing ones take their defaults.
    """
    if values.get("kind", "train") != "train":
        raise BadInput("kind: a script is started with `rollboard train`.")
    if unknown := sorted(values.keys() - script.parameters.keys() - {"task", "kind", "name"}):
        close = get_close_matches(unknown[0], script.parameters, 1) or script.parameters
        raise BadInput(
            f"{unknown[0][:80]}: {script.name} has no such parameter. It has: {', '.join(close) or 'none'}."
        )
    settings = {
        name: each.default if values.get(name) is None else _parse_value(name, each, values[name])
        for name, each in script.parameters.items()
    }
    model = next((settings[name] for name in ("model", "model_name_or_path") if name in settings), "")
    try:
        return OutsideSpec(
            source="script",
            task=script.name,
            name=values.get("name"),
            model=str(model)[:500],
            settings=settings,
            gpus=script.gpus,
        )
    except ValidationError as error:
        raise BadInput(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None


def build_script_command(home: Home, spec: OutsideSpec) -> list[str]:
    """Return the command line that runs a script with the spec's parameters.

    No shell reads it, and each value is joined to its flag, so no value can act as another argument.
    """
    script = find_script(home, spec.task)
    program, *options = script.interpreter or [sys.executable if spec.task.endswith(".py") else "sh"]
    command = [str(home.tasks / Path(program).expanduser()) if "/" in program else program, *options]
    command.append(str(home.tasks / spec.task))
    for name, value in spec.settings.items():
        if not isinstance(value, bool):
            command.append(f"--{name}={value}")
        elif value or (name in script.parameters and script.parameters[name].default):
            command.append(f"--{name}" if value else f"--no-{name}")
    return command


def _read_head(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
    except OSError:
        return ""
    return "\n".join(decode(start, errors="replace").splitlines())


def _parse_script(name: str, table: dict[str, Any]) -> Script:
    interpreter = table.get("interpreter", [])
    parameters = {
        key: each if isinstance(each, dict) else {"default": each}
        for key, each in table.get("parameters", {}).items()
    }
    if len(parameters) > _MAX_PARAMETERS:
        raise ValueError(f"it has more than {_MAX_PARAMETERS} parameters")
    for key, each in parameters.items():
        if not _PARAMETER_NAME.fullmatch(key) or key in _RESERVED:
            raise ValueError(
                f"a parameter cannot be called {key[:60]!r}; use letters, digits, - and _, "
                f"and not {', '.join(_RESERVED)}"
            )
        if (
            not isinstance(default := each.get("default"), int | float | str)
            or each.keys() - Parameter.model_fields.keys()
        ):
            raise ValueError(
                f"{key} must be a number, a text, true or false, "
                "or {default = ..., help = ..., choices = [...]}"
            )
        if isinstance(default, str) and is_secret_name(key):
            raise ValueError(
                f"{key} looks like a secret, and parameters are stored; "
                "read it from a variable of the runner's"
            )
    command = shlex.split(interpreter) if isinstance(interpreter, str) else interpreter
    script = Script.model_validate({**table, "name": name, "interpreter": command, "parameters": parameters})
    for key, parameter in script.parameters.items():
        _parse_value(key, parameter, parameter.default)
    return script


def _parse_value(name: str, parameter: Parameter, given: object) -> bool | int | float | str:
    kind, text = type(parameter.default), str(given).strip()
    value: bool | int | float | str
    try:
        if isinstance(given, dict | list) or "\0" in text:
            raise ValueError
        value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(str(given))
        if kind is not str and not math.isfinite(float(value)):
            raise ValueError
    except (ValueError, KeyError, OverflowError):
        expected = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        raise BadInput(f"{name}: must be {expected[kind]}.") from None
    if parameter.choices and value not in parameter.choices:
        raise BadInput(f"{name}: must be one of {', '.join(map(str, parameter.choices))}.")
    if kind is str and redact_secrets(text) != text:
        raise BadInput(
            f"{name}: this holds a secret, and parameters are stored. Read it from a variable instead."
        )
    return value
