"""A picture of a maze and the path that was walked through it."""

from contextlib import suppress
from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from rollboard.backend.core.episodes import JsonObject

_ARROWS = {(-1, 0): "↑", (1, 0): "↓", (0, -1): "←", (0, 1): "→"}


class _Maze(BaseModel):
    grid: list[Annotated[str, Field(pattern="^[#.SG]{1,40}$")]] = Field(min_length=1, max_length=40)
    path: list[tuple[int, int]]
    status: str


def render_maze(observation: JsonObject) -> str | None:
    """Return the observation as an HTML picture, or None if it is not a maze's."""
    with suppress(ValidationError):
        return _render_grid(_Maze.model_validate(observation))
    return None


def _render_grid(maze: _Maze) -> str:
    arrows = {a: _ARROWS.get((b[0] - a[0], b[1] - a[1]), "") for a, b in pairwise(maze.path)}
    end = maze.path[-1] if maze.path and maze.status != "waiting" else None
    rows = []
    for row, line in enumerate(maze.grid):
        cells = []
        for column, mark in enumerate(line):
            kinds = {"#": ["rb-wall"], "G": ["rb-goal"]}.get(mark, [])
            text = mark.strip("#.") + arrows.get((row, column), "")
            kinds += ["rb-walked"] * ((row, column) in arrows)
            if (row, column) == end:
                kinds.append("rb-arrived" if maze.status == "solved" else "rb-stuck")
                text = mark.strip("#.") + ("" if maze.status == "solved" else "✗")
            cells.append(f'<span class="{" ".join(kinds)}">{text}</span>')
        rows.append(f"<div>{''.join(cells)}</div>")
    return f'<div class="rb-maze" role="img" aria-label="The maze and the path taken">{"".join(rows)}</div>'
