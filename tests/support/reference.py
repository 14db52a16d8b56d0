"""The manual's generated pages. `make docs` writes them, and a test fails if they are out of date."""

import dataclasses
import inspect
import json
import re
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python
from typer.main import get_command

import rollboard
from rollboard.backend.client.cli.main import build_cli
from rollboard.backend.config import trl_fields
from rollboard.backend.config.building import SECTIONS, flatten, spec_fields
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.integrations.attach.run_log import RunLog
from rollboard.backend.server.api.app import create_api
from rollboard.backend.server.settings import RunnerSettings

FOLDER = Path(__file__).parents[2] / "docs/reference"
NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"


def pages():
    """Return each page's text by its file."""
    makers = {"settings": _settings, "commands": _commands, "python": _python, "routes": _routes}
    makers["tasks"] = _tasks
    return {FOLDER / f"{name}.md": "\n\n".join([NOTICE, *make()]) + "\n" for name, make in makers.items()}


def _table(headings, rows):
    def cell(value):
        return " ".join(str(value).split()).replace("|", "\\|")

    return "\n".join(
        f"| {' | '.join(map(cell, row))} |" for row in [headings, ["---"] * len(headings), *rows]
    )


def _plain(text):
    """Keep a help text's brackets and underscores from being read as Markdown."""
    parts = (text or "").split("`")
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", each).replace("<", "&lt;") for each in parts[::2]]
    return "`".join(parts)


def _value(value):
    text = value if isinstance(value, str) else json.dumps(to_jsonable_python(value))
    return "" if value is None or text in ("", "[]", "{}") or len(text) > 60 else f"`{text}`"


def _setting_rows(fields):
    for name, field in fields:
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
        bounds = [
            f"{s} {getattr(e, key):,}" for e in field.metadata for key, s in signs.items() if hasattr(e, key)
        ]
        default = None if field.is_required() else field.get_default()
        yield (
            f"`{name}`",
            _value(default),
            ", ".join([*map(_value, choices), *bounds]),
            _plain(field.description),
        )


def _settings():
    headings, sections = ["Setting", "Default", "Takes", "Meaning"], defaultdict(list)
    for name, field in spec_fields():
        sections[name.rpartition(".")[0]].append((name, field))
    yield "# Settings"
    yield (
        "What you leave out comes from [the task's preset](tasks.md), or else is the default here. "
        "[Change the settings](../guides/settings.md) shows how to give them."
    )
    for section, fields in sections.items():
        yield f"## {section or 'General'}"
        if section and (about := inspect.getdoc(SECTIONS[section])):
            yield about
        yield _table(headings, _setting_rows(fields))
    yield "## trl"
    yield inspect.getdoc(trl_fields).partition("\n\n")[2]
    yield "Accepted: " + ", ".join(f"`{name}`" for name in trl_fields.ACCEPTED) + "."
    yield _table(
        ["In place of TRL's", "Set"], ((f"`{a}`", f"`{b}`") for a, b in trl_fields.REPLACED_BY.items())
    )
    yield "## The runner"
    yield inspect.getdoc(RunnerSettings)
    yield _table(headings, _setting_rows(RunnerSettings.model_fields.items()))


def _commands():
    yield "# Commands"
    yield inspect.getdoc(import_module("rollboard.backend.client.cli")).partition("\n\n")[2]
    yield from _command("rollboard", get_command(build_cli()))


def _command(name, command):
    if hasattr(command, "commands"):
        for each, below in command.commands.items():
            yield from _command(f"{name} {each}", below)
        return
    rows, usage = [], [name]
    for each in command.params:
        if each.param_type_name == "option":
            label = " / ".join([*each.opts, *each.secondary_opts])
        else:
            label = each.name.upper() + "..." * (each.nargs == -1)
            usage.append(label if each.required else f"[{label}]")
        rows.append((f"`{label}`", _value(each.default or None), _plain(each.help)))
    yield f"## {name}"
    yield f"`{' '.join(usage)}`"
    yield _plain(inspect.cleandoc(command.help))
    yield _table(["Argument", "Default", "Meaning"], rows)


def _methods(kind):
    for name, member in inspect.getmembers(kind, inspect.isroutine):
        if not name.startswith("_") and member.__module__.startswith("rollboard"):
            yield name, member


def _documented(heading, name, value):
    yield heading
    if not (inspect.isclass(value) and issubclass(value, (Exception, rollboard.Agent))):
        signature = inspect.signature(value)
        bare = [
            each.replace(annotation=each.empty)
            for each in signature.parameters.values()
            if each.name != "self"
        ]
        text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
        yield f"```python\n{name}{text.replace('<factory>', '{}')}\n```"
    yield inspect.getdoc(value) or sys.exit(f"{name} needs a docstring.")


def _python():
    yield "# Python"
    yield inspect.getdoc(rollboard).partition("\n\n")[2]
    for name in rollboard.__all__:
        value = getattr(rollboard, name)
        yield from _documented(f"## {name}", f"rollboard.{name}", value)
        if dataclasses.is_dataclass(value) and name.endswith("Task"):
            yield inspect.getdoc(value.__base__).partition("\n\n")[2]
        if name in ("Agent", "Client"):
            for method, member in _methods(value):
                yield from _documented(f"### {name}.{method}", method, member)
        if name == "init":
            for method in ("log", "log_replies", "finish"):
                yield from _documented(f"### run.{method}", method, getattr(RunLog, method))


def _type(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if options := schema.get("anyOf"):
        return " or ".join(dict.fromkeys(map(_type, options)))
    if "enum" in schema or "const" in schema:
        return " or ".join(f"`{each}`" for each in schema.get("enum", [schema.get("const")]))
    if schema.get("type") == "array" and "items" in schema:
        return f"list of {_type(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map to {_type(values)}"
    return schema.get("type", "any")


def _body(part):
    kinds = (part or {}).get("content", {})
    return ", ".join(
        _type(e["schema"]) if "json" in kind else kind for kind, e in kinds.items() if "schema" in e
    )


def _routes():
    api, rows = create_api().openapi(), []
    for path, operations in api["paths"].items():
        for method, each in operations.items():
            query = [f"`{one['name']}`" for one in each.get("parameters", []) if one["in"] == "query"]
            answer = next(found for status, found in each["responses"].items() if status.startswith("2"))
            route = f"`{method.upper()} /api{path}`"
            rows.append(
                (
                    route,
                    each["summary"].capitalize(),
                    ", ".join(query),
                    _body(each.get("requestBody")),
                    _body(answer),
                )
            )
    yield "# Routes"
    yield inspect.getdoc(import_module("rollboard.backend.server.api")).partition("\n\n")[2]
    yield _table(["Route", "Does", "Query", "Body", "Returns"], rows)
    yield "## Types"
    for name, model in api["components"]["schemas"].items():
        if "ValidationError" not in name:
            yield f"### {name}"
            yield from filter(None, [model.get("description")])
            fields = [(f"`{key}`", _type(each)) for key, each in model.get("properties", {}).items()]
            yield _table(["Field", "Type"], fields) if fields else _type(model).capitalize()


def _tasks():
    yield "# Bundled tasks"
    yield (
        "Each runs offline: `rollboard train NAME --wait`. Their wordings and cases are model-written. "
        "[Figures](figures.md#learning) has what a small model learns on them. "
        "No `gpu` preset has run on a GPU."
    )
    for name, task in TASKS.items():
        yield f"## {name}"
        yield task.description
        if task.train:
            counts = map(len, (task.train, task.validation, task.held_out))
            yield "Cases: {} for training, {} for validation and {} held out.".format(*counts)
        if name != "dataset":
            about = inspect.getdoc(import_module(f"rollboard.backend.envs.tasks.{name.replace('-', '_')}"))
            yield about.partition("\n\n")[2].partition("\n\nModules:")[0]
        presets = {key: flatten(values) for key, values in task.presets.items()}
        settings = sorted({each for values in presets.values() for each in values})
        rows = (
            [f"`{each}`", *(_value(values.get(each)) for values in presets.values())] for each in settings
        )
        yield _table(["Preset", *presets], rows)


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
