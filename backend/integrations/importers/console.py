"""Metrics that a trainer printed, among progress bars and whatever else."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.metric_names import metric_name

# A printed row has no step, so it carries the counts of the progress bars on either side of it.
BAR_BEFORE, BAR_AFTER = "_bar_before", "_bar_after"

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_BAR = re.compile(r"\s{0,4}\d{1,3}%\|[^|]{0,400}\| *(\d{1,12})/\d{1,12} \[[^]]{0,200}\]")
_LINE_UP = "\x1b[A"  # It follows a bar that is drawn under another, such as an evaluation's.
_OPENING = re.compile(r"""\{['"]""")
_DICT = re.compile(r"""\{['"][^{}]*\}""")
_PAIR = re.compile(r"""['"]([^'"]{1,200})['"]: ?(?:[\w.]{1,30}\()?['"]?([^,'"(){}\s]{0,60})""")
_NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?|\.\d{1,30}|nan|inf)"
_ASSIGNMENT = re.compile(rf"(?<![\w/])([a-z][\w/]{{0,80}})(?: ?[=:] ?)({_NUMBER})(?![\w.:%])", re.IGNORECASE)
_STEP = re.compile(r"\b(?:global_step|step|iter(?:ation)?)[ =:]{1,3}(\d{1,12})\b", re.IGNORECASE)
_TELLING = ("loss", "reward", "kl", "eval_loss", "eval_reward", "runtime")


def printed_rows(lines: Iterable[str], is_strict: bool = True) -> Rows:
    """Each line is what one redraw showed: carriage returns have been taken for line ends."""
    bar, waiting = None, None
    for number, raw in enumerate(lines, start=1):
        line = _ESCAPE.sub("", raw).rstrip()
        if not line:
            continue
        if (drawn := _BAR.match(line)) and _LINE_UP not in raw:
            bar = int(drawn[1])
            if waiting is not None and drawn.end() == len(line):
                waiting = Row(waiting.place, {**waiting.cells, BAR_AFTER: bar})
        for cells in [None, *_metrics_in(line, is_strict)]:
            if waiting is not None:
                yield waiting
            waiting = (cells and Row(f"printed line {number}", {**cells, BAR_BEFORE: bar})) or None
    if waiting is not None:
        yield waiting


def _metrics_in(line: str, is_strict: bool) -> Iterator[dict[str, Any]]:
    if "\N{BOX DRAWINGS LIGHT VERTICAL}" in line:  # TRL's table of replies, which may say anything.
        return
    if not _OPENING.search(line):
        if (step := _STEP.search(line)) and _is_telling(cells := dict(_ASSIGNMENT.findall(line))):
            yield cells if names.first_of(names.STEP_NAMES, cells) else {**cells, "step": step[1]}
        return
    if line.startswith('{"'):
        with suppress(ValueError, RecursionError):
            if _is_telling(cells := json.loads(line)):
                yield cells
            return
    end = 0
    for found in _DICT.finditer(line):
        end = found.end()
        is_nested = line[max(0, found.start() - 3) : found.start()] in ("': ", '": ')
        if not is_nested and _is_telling(cells := dict(_PAIR.findall(found[0]))):
            yield cells
    opening = _OPENING.search(line, end)
    if is_strict and opening and _is_telling(dict(_PAIR.findall(line, opening.start()))):
        raise BadInput(
            f"the metrics that begin {line[opening.start() :][:40]!r} have no closing brace on their line, "
            "so the file is cut short or wrapped. Remove that line, or copy the log again."
        )


def _is_telling(cells: dict[str, Any]) -> bool:
    """Printed settings have a learning rate too, but no loss and no reward."""
    return any(
        metric_name(name) in _TELLING and re.fullmatch(_NUMBER, str(value), re.IGNORECASE)
        for name, value in cells.items()
    )
