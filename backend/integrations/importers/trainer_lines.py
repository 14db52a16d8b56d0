"""The lines in which verl, OpenRLHF, Megatron and AReaL print a step's metrics.

These trainers print settings and model replies too, which may look like metrics. So once a log is known to
be one of theirs, only that trainer's own lines are read.
"""

import re
from collections.abc import Callable
from typing import Any

Cells = dict[str, Any]

NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?|\.\d{1,30}|nan|inf)"
TABLE_BORDER = "\N{BOX DRAWINGS LIGHT VERTICAL}"
_TABLE_END = "\N{BOX DRAWINGS UP SINGLE AND RIGHT DOUBLE}"
_DICT_PAIR = re.compile(
    r"""['"]([^'"]{1,200})['"]: ?(?:[\w.]{1,30}\()?(?:['"]([^'"{}]{0,60})['"]|['"]?([^,'"(){}\s]{0,60}))"""
)
_PAIR = re.compile(rf"\s*(.{{1,200}}?): *(?:[\w.]{{1,30}}\()?({NUMBER})(?![\w.])", re.IGNORECASE)
_VERL = re.compile(r"step:(\d{1,12}) - (?=[^\s:]{1,200}:)")
_OPENRLHF = re.compile(r"(?:Global step|Eval at step|, global_step) (\d{1,12})(?:, eval_metrics)?: (?=\{')")
_MEGATRON = re.compile(r"iteration +(\d{1,12})/ *\d{1,12} \|(?= consumed samples:)")
_MEGATRON_EVAL = re.compile(r"validation loss at iteration (\d{1,12})(?: on validation set)? \|")
_AREAL = re.compile(r"Train step (\d{1,12})/\d{1,12} done\.")


def dict_cells(text: str) -> Cells:
    """Return the items of a printed Python dict, with the values as text."""
    return {name: quoted or bare for name, quoted, bare in _DICT_PAIR.findall(text)}


def _numbers(text: str, separator: str) -> Cells:
    return {pair[1]: float(pair[2]) for pair in map(_PAIR.match, text.split(separator)) if pair}


def _verl(line: str) -> Cells | None:
    if not (start := _VERL.search(line)):
        return None
    cells = _numbers(line[start.end() :], " - ")
    return {**cells, "step": int(start[1])} if any("/" in name for name in cells) else None


def _openrlhf(line: str) -> Cells | None:
    if "step " not in line or not (start := _OPENRLHF.search(line)):
        return None
    return {**dict_cells(line[start.end() :]), "step": int(start[1])}


def _megatron(line: str) -> Cells | None:
    if start := _MEGATRON.search(line):
        cells = _numbers(line[start.end() :], "|")
        if (milliseconds := cells.pop("elapsed time per iteration (ms)", None)) is not None:
            cells["step_time"] = milliseconds / 1000
        return {**cells, "step": int(start[1])}
    if start := _MEGATRON_EVAL.search(line):
        found = _numbers(line[start.end() :], "|")
        cells = {f"eval_{name.removesuffix(' value')}": value for name, value in found.items()}
        return {**cells, "step": int(start[1])}
    return None


_ONE_LINE: dict[str, Callable[[str], Cells | None]] = {
    "verl": _verl,
    "OpenRLHF": _openrlhf,
    "Megatron": _megatron,
}


def trainer_of(line: str) -> str | None:
    """Return the trainer that prints a step's metrics in such a line, if there is one."""
    if _AREAL.search(line):
        return "AReaL"
    return next((name for name, parse in _ONE_LINE.items() if parse(line)), None)


class TrainerLines:
    """Reads one trainer's output, a line at a time.

    AReaL announces a step, and then prints tables of names and values. Where it prints one for each
    minibatch, a name's first value is kept.
    """

    def __init__(self, trainer: str) -> None:
        self._parse = _ONE_LINE.get(trainer, self._areal)
        self._step: int | None = None
        self._table: Cells = {}
        self._seen: set[str] = set()

    def read(self, line: str) -> Cells | None:
        """Return the row that this line completes, if any."""
        return self._parse(line)

    def finish(self) -> Cells | None:
        """Return the row of a table that is still open, if any."""
        table, self._table = self._table, {}
        return {**table, "step": self._step} if table else None

    def _areal(self, line: str) -> Cells | None:
        if announced := _AREAL.search(line):
            unfinished = self.finish()
            self._step, self._seen = int(announced[1]), set()
            return unfinished
        if self._step is not None:
            cells = [each.strip() for each in line.split(TABLE_BORDER)[1:-1]]
            for name, value in zip(cells[::2], cells[1::2], strict=False):
                if name not in self._seen and re.fullmatch(NUMBER, value):
                    self._seen.add(name)
                    self._table[name] = float(value)
        return self.finish() if _TABLE_END in line else None
