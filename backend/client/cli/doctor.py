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
    as_json: JsonFlag = False,
) -> None:
    """Check the device, versions, disk, model access and extras."""
    from rollboard.backend.client.doctor import run_checks

    if model and Path(model).expanduser().is_dir():
        model = str(Path(model).expanduser().absolute())
    found = []
    for check in run_checks(model):
        found.append(check)
        if not as_json:
            say(f"{check.status:8}{check.name:20}{check.detail}", _STYLES[check.status])
    problems = [each.name for each in found if each.status == "problem"]
    if as_json:
        print_json({"ok": not problems, "checks": found})
    else:
        say(f"\nTo mend: {', '.join(problems)}." if problems else "\nNo problem was found.")
    raise typer.Exit(1 if problems else 0)
