"""The command that writes out the examples."""

import filecmp
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.client.cli.output import JsonFlag, print_json, say
from rollboard.backend.core.files import staging_folder


def examples(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")], as_json: JsonFlag = False
) -> None:
    """Write the manual's example tasks, specs, data and programs into a folder."""
    found = sorted(each for each in Path(str(files("rollboard") / "examples")).iterdir() if each.is_file())
    names = [each.name for each in found]
    same, _, _ = filecmp.cmpfiles(found[0].parent, folder, names, shallow=False)
    if same != names:
        with staging_folder(folder) as staging:
            for file in found:
                shutil.copyfile(file, staging / file.name)
    return print_json(names, list[str]) if as_json else say(f"{folder} holds {', '.join(names)}")
