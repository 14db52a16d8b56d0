"""The public surface, one fact a line. `python tests/support/public_surface.py` pins what was added."""

import inspect
from pathlib import Path

from typer.main import get_command

import rollboard
from rollboard.backend.client.cli.main import build_cli
from rollboard.backend.integrations.attach.run_log import RunLog
from rollboard.backend.server.api.app import create_api
from rollboard.backend.server.settings import RunnerSettings

PINNED = Path(__file__).parents[1] / "public_surface.txt"


def pinned():
    return set(PINNED.read_text().splitlines())


def current():
    return {*_python(), *_commands("rollboard", get_command(build_cli())), *_api()}


def _python():
    for name in rollboard.__all__:
        value = getattr(rollboard, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"python {name} is a {value.__base__.__name__}"
        else:
            yield from _signature(name, value)
    for name, member in inspect.getmembers(rollboard.Client, inspect.isfunction):
        if not name.startswith("_"):
            yield from _signature(f"Client.{name}", member)
    for name in ("log", "log_replies", "finish"):
        yield from _signature(f"init().{name}", getattr(RunLog, name))


def _signature(name, function):
    yield f"python {name}()"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, start=1):
        how = "by name" if each.kind is each.KEYWORD_ONLY else f"at {place}"
        is_plain = isinstance(each.default, int | float | str | None)
        default = ", required" if each.default is each.empty else f" = {each.default!r}" if is_plain else ""
        yield f"python {name}() takes {each.name} {how}{default}"


def _commands(name, command):
    yield f"command {name}"
    for each, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {each}", below)
    for place, each in enumerate(command.params, start=1):
        flags = (
            [*each.opts, *each.secondary_opts] if each.param_type_name == "option" else [f"argument {place}"]
        )
        yield from (f"command {name} takes {flag}{', required' * each.required}" for flag in flags)


def _api():
    schema = create_api().openapi()
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            yield (route := f"route {method.upper()} {path}")
            for each in operation.get("parameters", []):
                if each["in"] == "query":
                    yield f"{route} takes {each['name']}{', required' * each['required']}"
    for name, model in schema["components"]["schemas"].items():
        if "ValidationError" not in name:
            yield from (f"field {name.partition('-')[0]}.{each}" for each in model.get("properties", {}))
    yield from (f"runner setting {name}" for name in RunnerSettings.model_fields)


if __name__ == "__main__":
    facts = sorted(pinned() | current())
    PINNED.write_text("".join(f"{each}\n" for each in facts))
