"""The command that checks an install."""

from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.client.cli.output import JsonFlag, print_json, say

_STYLES = {"ok": None, "note": "dim", "problem": "bold red"}


def doctor(
    model: Annotated[
        str | None, typer.Option(help="A Hub name or a folder to check. Default: the quick start's.")
    ] = None,
    train: Annotated[
        bool,
        typer.Option("--train", help="Also train a random model through each path that this machine has."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the device, versions, disk, model access and extras."""
    from rollboard.backend.client.doctor import run_checks
    from rollboard.backend.client.doctor_training import format_markdown, try_training_paths

    if model and Path(model).expanduser().is_dir():
        model = str(Path(model).expanduser().absolute())
    found = []
    for check in run_checks(model):
        found.append(check)
        if not as_json:
            say(f"{check.status:8}{check.name:20}{check.detail}", _STYLES[check.status])
    problems = [each.name for each in found if each.status == "problem"]
    paths = []
    if train:
        if not as_json:
            say("\nTraining a random model through each path. This takes up to five minutes.\n")
        paths = try_training_paths()
        problems += [each.path for each in paths if each.status in ("failed", "differs")]
        if not as_json:
            print(format_markdown(paths))
    if as_json:
        print_json({"ok": not problems, "checks": found, **({"paths": paths} if train else {})})
    else:
        say(f"\nTo mend: {', '.join(problems)}." if problems else "\nNo problem was found.")
    raise typer.Exit(1 if problems else 0)
