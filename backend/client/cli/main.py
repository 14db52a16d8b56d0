"""The table of commands, and the entry point."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from rollboard.backend.client.cli import serve
from rollboard.backend.client.cli.output import note, say
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.versions import installed_version

# Each command's "module.function", under its heading in --help. The function's docstring is its help text.
_SECTIONS = {
    "Start": {
        "serve": "serve.serve",
        "runner": "serve.runner",
        "doctor": "doctor.doctor",
        "tasks": "results.tasks",
        "examples": "examples.examples",
        "train": "launch.train",
        "eval": "launch.evaluate",
        "sweep": "sweeps.sweep",
    },
    "Try an environment": {
        "inspect": "endpoints.inspect",
        "play": "endpoints.play",
        "draft": "endpoints.draft",
        "judge": "judging.judge",
    },
    "Read results": {
        "runs": "listing.runs",
        "show": "results.show",
        "metrics": "results.metrics",
        "compare": "comparing.compare",
        "diff": "comparing.diff",
        "sweeps": "sweeps.sweeps",
        "groups": "episodes.groups",
        "replay": "episodes.replay",
        "fork": "episodes.fork",
        "rerun": "episodes.rerun",
    },
    "Use a policy": {
        "chat": "policies.chat",
        "tokens": "policies.tokens",
    },
    "Look after runs": {
        "queue": "queue.queue",
        "stop": "launch.stop",
        "resume": "launch.resume",
        "clone": "launch.clone",
        "branch": "launch.branch",
        "move": "queue.move",
        "edit": "queue.edit",
        "label": "queue.label",
        "delete": "queue.delete",
        "host": "queue.host",
        "backup": "queue.backup",
        "restore": "queue.restore",
    },
    "Import and export": {
        "import": "importing.import_runs",
        "recipe": "importing.recipe",
        "sync": "importing.sync",
        "export": "export.export",
    },
}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"rollboard {installed_version()}")
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that come before a command."""


def build_cli(command: str = "") -> typer.Typer:
    """Build the Typer app. Given a known command, it imports only that one's module, to start sooner."""
    app = typer.Typer(
        help="Train LLM agents with GRPO and find out whether it worked.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
        callback=_options,
    )
    commands = {name: (heading, target) for heading, own in _SECTIONS.items() for name, target in own.items()}
    for name in [command] if command in commands else commands:
        heading, target = commands[name]
        module, function = target.split(".")
        app.command(name, rich_help_panel=heading)(
            getattr(import_module(f"rollboard.backend.client.cli.{module}"), function)
        )
    environments = typer.Typer(help="The bundled environments.", no_args_is_help=True)
    environments.command("serve")(serve.environment)
    app.add_typer(environments, name="env", rich_help_panel="Try an environment")
    if command not in commands:
        policies = typer.Typer(help="A run's checkpoints.", no_args_is_help=True)
        policies.command("serve")(import_module("rollboard.backend.client.cli.policies").serve)
        app.add_typer(policies, name="policy", rich_help_panel="Use a policy")
    return app


def main() -> None:
    """Run the command line. The exit status is 0 when done, 1 if the work failed and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a reply's characters.
    # Imports make many objects and next to no garbage: looking for it would take a sixth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        build_cli("".join(sys.argv[1:2]))(prog_name="rollboard")
    except RollboardError as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
