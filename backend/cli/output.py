"""Writing to the terminal. Text from users and models never acts as markup or a control code."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter
from rich import box
from rich.console import Console
from rich.table import Table

from rollboard.backend.errors import BadInput

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or name.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PIPE_WIDTH = 200


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _PIPE_WIDTH
    return made


def printable(text: object) -> str:
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def say(text: str = "", style: str | None = None) -> None:
    console().print(printable(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """On standard error, so that standard output stays the result."""
    console(stderr=True).print(printable(text), soft_wrap=True)


def print_file(text: str) -> None:
    """As UTF-8 whatever the terminal's encoding, since it is meant to be saved and read back."""
    sys.stdout.buffer.write(text.encode())


def save_file(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}")


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        print_table([name.strip() for name in rows[0]], (list(row.values()) for row in rows))


def print_json(value: object, kind: Any = None) -> None:
    print(TypeAdapter(kind or type(value)).dump_json(value, indent=2, ensure_ascii=True).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold", no_wrap=heading == "id")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
