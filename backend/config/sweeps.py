"""Sweeps: a run's settings plus a `sweep` section, which lists seeds and a grid of values to try."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from rollboard.backend.config.building import Values, flatten, nest, override
from rollboard.backend.config.files import parse_settings
from rollboard.backend.core.errors import BadInput

MAX_RUNS = 256
_NOT_SWEEPABLE = {
    "seed": "list the seeds under sweep.seeds",
    "name": "runs are named after their values",
    "kind": "a sweep's runs are all of one kind",
    "evaluation.policies": "one evaluation can play them all",
}
_EXAMPLE = "such as sweep: {seeds: [0, 1, 2], grid: {grpo.beta: [0, 0.04]}}"


@dataclass(frozen=True)
class SweepPlan:
    """The runs that a sweep makes: one for each cell of the grid and each seed."""

    base: dict[str, Any]
    cells: list[dict[str, Any]]  # Each is one combination of the grid's values, by dotted name.
    seeds: list[int] | None  # None means the base's own seed.

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.seeds or [0])

    def values_for_cell(self, cell: Values) -> dict[str, Any]:
        """Return the nested values of one cell's runs: the base, with the cell's values on top."""
        return override(self.base, nest(cell))


def plan_sweep(values: Values) -> SweepPlan:
    """Check the `sweep` section and expand its grid. The settings of each run are not validated here."""
    section = values.get("sweep")
    if not isinstance(section, Mapping) or not any(section.values()):
        raise BadInput(f"sweep: give seeds, a grid or both, {_EXAMPLE}.")
    if section.keys() - {"seeds", "grid"}:
        raise BadInput(f"sweep: it holds only seeds and grid, {_EXAMPLE}.")
    grid, seeds = _check_grid(section.get("grid") or {}), _parse_seeds(section.get("seeds"))
    if (size := prod(map(len, grid.values())) * len(seeds or [0])) > MAX_RUNS:
        raise BadInput(f"sweep: this makes {size:,} runs, and the limit is {MAX_RUNS}. Split it.")
    cells = [dict(zip(grid, chosen, strict=True)) for chosen in product(*grid.values())]
    return SweepPlan({key: value for key, value in values.items() if key != "sweep"}, cells, seeds)


def parse_grid(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse assignments of the form `key=one,two`. A value that is a list has brackets of its own."""
    grid = {}
    for assignment in assignments:
        key, equals, listed = (part.strip() for part in assignment.partition("="))
        if not (key and equals and listed):
            raise BadInput("A grid's line takes key=values, such as grpo.beta=0,0.04")
        if key in grid:
            raise BadInput(f"{key} is in the grid twice. Give all its values at once.")
        grid[key] = [flatten(parse_settings([f"{key}={each}"]))[key] for each in _split_values(listed)]
    return grid


def cell_label(cell: Values) -> str:
    """Return a label such as `beta=0.04 rank=8`, naming a section only where two settings share a name."""
    short = [key.rpartition(".")[2] for key in cell]
    names = [name if short.count(name) == 1 else key for key, name in zip(cell, short, strict=True)]
    return " ".join(f"{name}={format_value(value)}" for name, value in zip(names, cell.values(), strict=True))


def format_value(value: object) -> str:
    """Format a setting's value for a label or a table."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _split_values(listed: str) -> list[str]:
    """Split at the commas outside brackets."""
    parts, depth = [""], 0
    for character in listed:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part for part in map(str.strip, parts) if part]


def _check_grid(given: object) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise BadInput(f"sweep.grid: list each setting's values, {_EXAMPLE}.")
    grid = flatten(nest(given))
    for key, choices in grid.items():
        if key in _NOT_SWEEPABLE:
            raise BadInput(f"sweep.grid: leave {key} out; {_NOT_SWEEPABLE[key]}.")
        if not isinstance(choices, list) or not choices:
            raise BadInput(f"sweep.grid.{key[:80]}: give a list of values in brackets, such as [0, 0.04].")
    return grid


def _parse_seeds(given: object) -> list[int] | None:
    if given is None:
        return None
    texts = list(map(str, given)) if isinstance(given, list) else []
    if not texts or not all(each.isascii() and each.isdigit() and len(each) < 11 for each in texts):
        raise BadInput("sweep.seeds: give a list of whole numbers from 0, such as [0, 1, 2].")
    seeds = list(map(int, texts))
    if max(seeds) >= 2**32 or len(set(seeds)) < len(seeds):
        raise BadInput(f"sweep.seeds: give each seed once, and below {2**32}.")
    return seeds
