"""The command table and the exit status: 0 done, 1 the work failed, 2 bad input."""

import io
import sys
from collections.abc import Callable

import typer

from rollboard.backend.cli import comparing, endpoints, episodes, export, launch, results, serve
from rollboard.backend.cli.output import note
from rollboard.backend.errors import BadInput, RollboardError

app = typer.Typer(
    help="Train LLM agents with GRPO and find out whether it worked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "runner": serve.runner,
    "tasks": results.tasks,
    "inspect": endpoints.inspect,
    "play": endpoints.play,
    "draft": endpoints.draft,
    "train": launch.train,
    "eval": launch.evaluate,
    "runs": results.runs,
    "show": results.show,
    "stop": launch.stop,
    "metrics": results.metrics,
    "compare": comparing.compare,
    "diff": comparing.diff,
    "groups": episodes.groups,
    "replay": episodes.replay,
    "fork": episodes.fork,
    "rerun": episodes.rerun,
    "export": export.export,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
environments = typer.Typer(help="The bundled environments.", no_args_is_help=True)
environments.command("serve")(serve.environment)
app.add_typer(environments, name="env")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a reply's characters.
    try:
        app(prog_name="rollboard")
    except RollboardError as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
