"""Parse the metrics that a trainer printed, among progress bars and other output."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.trainer_lines import (
    NUMBER,
    TABLE_BORDER,
    TrainerLines,
    dict_cells,
    trainer_of,
)
from rollboard.backend.integrations.importers.trainer_names import possible_metric
from rollboard.backend.integrations.importers.trainer_rows import plain_cells

# A printed row has no step, so it carries the counts of the progress bars on either side of it.
BAR_BEFORE, BAR_AFTER = "_bar_before", "_bar_after"

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_BAR = re.compile(r"\s{0,4}\d{1,3}%\|[^|]{0,400}\| *(\d{1,12})/\d{1,12} \[[^]]{0,200}\]")
_CURSOR_UP = "\x1b[A"  # It follows a bar that is drawn under another, such as an evaluation's.
_DICT_START = re.compile(r"""\{['"]""")
_DICT = re.compile(r"""\{['"][^{}]*\}""")
_ASSIGNMENT = re.compile(rf"(?<![\w/])([a-z][\w/]{{0,80}})(?: ?[=:] ?)({NUMBER})(?![\w.:%])", re.IGNORECASE)
_STEP = re.compile(r"\b(?:global_step|step|iter(?:ation)?)[ =:]{1,3}(\d{1,12})\b", re.IGNORECASE)
_KEY_METRICS = ("loss", "reward", "kl", "eval_loss", "eval_reward", "runtime")


def find_trainer(lines: Iterable[str]) -> str | None:
    """Return the name of the trainer that printed these lines, if it has a form of its own."""
    return next(filter(None, (trainer_of(_ESCAPE.sub("", line)) for line in lines)), None)


def parse_console(lines: Iterable[str], is_strict: bool = True, trainer: str | None = None) -> Rows:
    """Yield a row for each printed dict, or line of `name=value` pairs, that holds metrics.

    `lines` must be split at carriage returns too, so that each redraw of a bar is a line. A row is held back
    until the next line, which may be its bar. A dict that is cut short raises BadInput if `is_strict`.
    Only the `trainer`'s own lines are read if one is given, or from the first such line on.
    """
    bar, pending, number = None, None, 0
    own = TrainerLines(trainer) if trainer else None
    for number, raw in enumerate(lines, start=1):
        line = _ESCAPE.sub("", raw).rstrip()
        if not line:
            continue
        if own is None and (trainer := trainer_of(line)):
            own = TrainerLines(trainer)
        if own is not None:
            if pending is not None:
                yield pending
                pending = None
            if row := own.read(line):
                yield Row(f"printed line {number}", row)
            continue
        if (bar_match := _BAR.match(line)) and _CURSOR_UP not in raw:
            bar = int(bar_match[1])
            if pending is not None and bar_match.end() == len(line):
                pending = Row(pending.place, {**pending.cells, BAR_AFTER: bar})
        for cells in [None, *map(plain_cells, _parse_line(line, is_strict))]:
            if pending is not None:
                yield pending
            pending = (cells and Row(f"printed line {number}", {**cells, BAR_BEFORE: bar})) or None
    if pending is not None:
        yield pending
    if own is not None and (row := own.finish()):
        yield Row(f"printed line {number}", row)


def _parse_line(line: str, is_strict: bool) -> Iterator[dict[str, Any]]:
    if TABLE_BORDER in line:  # TRL's table of replies, which may say anything.
        return
    if not _DICT_START.search(line):
        if (step := _STEP.search(line)) and _has_metrics(cells := dict(_ASSIGNMENT.findall(line))):
            yield cells if names.find_column(names.STEP_NAMES, cells) else {**cells, "step": step[1]}
        return
    if line.startswith('{"'):
        with suppress(ValueError, RecursionError):
            if _has_metrics(plain_cells(cells := json.loads(line))):
                yield cells
            return
    end = 0
    for found in _DICT.finditer(line):
        end = found.end()
        is_nested = line[max(0, found.start() - 3) : found.start()] in ("': ", '": ')
        if not is_nested and _has_metrics(cells := dict_cells(found[0])):
            yield cells
    unclosed = _DICT_START.search(line, end)
    if is_strict and unclosed and _has_metrics(dict_cells(line[unclosed.start() :])):
        raise BadInput(
            f"the metrics that begin {line[unclosed.start() :][:40]!r} have no closing brace on their line, "
            "so the file is cut short or wrapped. Remove that line, or copy the log again."
        )


def _has_metrics(cells: Mapping[str, Any]) -> bool:
    """Tell metrics from printed settings, which have a learning rate too, but no loss or reward."""
    return any(
        possible_metric(name) in _KEY_METRICS and re.fullmatch(NUMBER, str(value), re.IGNORECASE)
        for name, value in cells.items()
    )
