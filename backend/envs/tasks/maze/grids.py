"""Generating, solving and walking mazes."""

import random
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product

from rollboard.backend.core.episodes import Split

Cell = tuple[int, int]  # Row and column, from the top left.
MOVES = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}
WALL = "#"


@dataclass(frozen=True)
class Difficulty:
    """What the mazes of one difficulty are like."""

    size: int
    walls: range
    moves: range  # The length of the shortest path.
    detour: int  # The least number of moves that the walls add to it.
    counts: Mapping[Split, int]  # Mazes in each split.


DIFFICULTIES = {
    "easy": Difficulty(4, range(4, 7), range(2, 5), 0, {"train": 300, "validation": 12, "held_out": 50}),
    "medium": Difficulty(6, range(9, 14), range(5, 9), 0, {"train": 400, "validation": 12, "held_out": 75}),
    "hard": Difficulty(8, range(18, 25), range(9, 15), 2, {"train": 500, "validation": 12, "held_out": 100}),
}
# Further easy mazes, so that they alone are enough to show a gain. Only `maze-steps` plays them.
_EXTRA: dict[str, Mapping[Split, int]] = {"easy": {"train": 0, "validation": 48, "held_out": 110}}
_generation_lock = threading.Lock()


@dataclass(frozen=True)
class Maze:
    """A square grid, as rows from the top: # is a wall, . is open, S the start and G the goal."""

    grid: tuple[str, ...]
    start: Cell
    goal: Cell

    def shortest_path(self) -> str:
        """Return the fewest moves from start to goal, as a string such as "RRD"."""
        return _shortest_routes(self._open_cells(), self.start)[self.goal]

    def starting_at(self, cell: Cell) -> "Maze":
        """Return the same maze with S moved to an open cell."""
        rows = [row.replace("S", ".") for row in self.grid]
        rows[cell[0]] = f"{rows[cell[0]][: cell[1]]}S{rows[cell[0]][cell[1] + 1 :]}"
        return Maze(tuple(rows), cell, self.goal)

    def walk(self, moves: str) -> tuple[list[Cell], bool]:
        """Return the cells visited, up to the goal or a wall, and whether a wall or the edge was hit."""
        path, open_cells = [self.start], self._open_cells()
        for move in moves:
            if path[-1] == self.goal:
                break
            if (cell := _neighbor(path[-1], move)) not in open_cells:
                return path, True
            path.append(cell)
        return path, False

    def _open_cells(self) -> set[Cell]:
        return {(y, x) for y, row in enumerate(self.grid) for x, mark in enumerate(row) if mark != WALL}


def split_seeds(difficulty: str, split: Split) -> range:
    """Return a split's seeds. Each split has its own range of a difficulty's mazes."""
    return _seed_range(DIFFICULTIES[difficulty].counts, split, 0)


def extra_seeds(difficulty: str, split: Split) -> range:
    """Return the seeds of a split's further mazes, which come after those of every split."""
    if difficulty not in _EXTRA:
        return range(0)
    return _seed_range(_EXTRA[difficulty], split, sum(DIFFICULTIES[difficulty].counts.values()))


def _seed_range(counts: Mapping[Split, int], split: Split, offset: int) -> range:
    first = offset + sum(counts[each] for each in list(counts)[: list(counts).index(split)])
    return range(first, first + counts[split])


def get_maze(difficulty: str, seed: int) -> Maze:
    """Return the seed's maze. The first call for a difficulty generates all of its mazes."""
    with _generation_lock:
        mazes = _generate_mazes(difficulty)
    return mazes[seed % len(mazes)]


@cache
def _generate_mazes(name: str) -> list[Maze]:
    """Generate them all at once, so that no two have the same walls, even when rotated or mirrored."""
    difficulty, rng, seen = DIFFICULTIES[name], random.Random(name), set[frozenset[Cell]]()
    counts = sum(difficulty.counts.values()), sum(_EXTRA.get(name, {}).values())
    return [maze for count in counts for maze in _draw_mazes(difficulty, count, rng, seen)]


def _draw_mazes(
    difficulty: Difficulty, count: int, rng: random.Random, seen: set[frozenset[Cell]]
) -> list[Maze]:
    cells = list(product(range(difficulty.size), range(difficulty.size)))
    mazes: list[Maze] = []
    while len(mazes) < count:
        start, *picked = rng.sample(cells, 1 + rng.choice(difficulty.walls))
        if (walls := frozenset(picked)) in seen:
            continue
        goals = [
            cell
            for cell, route in _shortest_routes(set(cells) - walls, start).items()
            if len(route) in difficulty.moves
            and len(route) >= abs(cell[0] - start[0]) + abs(cell[1] - start[1]) + difficulty.detour
        ]
        if goals:
            seen.update(_symmetries(walls, difficulty.size))
            marks = {**dict.fromkeys(walls, WALL), start: "S", (goal := rng.choice(goals)): "G"}
            sides = range(difficulty.size)
            mazes.append(
                Maze(tuple("".join(marks.get((y, x), ".") for x in sides) for y in sides), start, goal)
            )
    rng.shuffle(mazes)  # Sparse layouts run out first, which would make the last split differ.
    return mazes


def _symmetries(walls: frozenset[Cell], size: int) -> Iterator[frozenset[Cell]]:
    for _ in range(4):
        walls = frozenset((x, size - 1 - y) for y, x in walls)
        yield walls
        yield frozenset((x, y) for y, x in walls)


def _neighbor(cell: Cell, move: str) -> Cell:
    return cell[0] + MOVES[move][0], cell[1] + MOVES[move][1]


def _shortest_routes(open_cells: set[Cell], start: Cell) -> dict[Cell, str]:
    routes, queue = {start: ""}, [start]
    for cell in queue:
        for move in MOVES:
            if (next_cell := _neighbor(cell, move)) in open_cells and next_cell not in routes:
                routes[next_cell] = routes[cell] + move
                queue.append(next_cell)
    return routes
