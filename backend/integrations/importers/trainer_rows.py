"""Undo what particular trainers add to a row, whether they print it or write it as JSON."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rollboard.backend.envs.data.rows import Row, Rows

_DURATION = re.compile(r"(?:(\d{1,6})d )?(?:(\d{1,2})h )?(?:(\d{1,2})m )?(\d{1,2})s")
_SWIFT_STEPS = ("global_step/max_steps", "iteration")
_SWIFT_PROGRESS = ("percentage", "remaining_time", "elapsed_time", *_SWIFT_STEPS)
_STEP_OF_TOTAL = re.compile(r"(\d{1,12})/\d{1,12}")


def plain_rows(rows: Iterable[Row]) -> Rows:
    """Yield each row as `plain_cells` leaves it, unless nothing is left."""
    for place, cells in rows:
        if plain := plain_cells(cells):
            yield Row(place, plain)


def plain_cells(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a row's cells with the metrics at the top, and the step as a number."""
    if len(cells) == 2 and "step" in cells and isinstance(cells.get("data"), dict):  # verl's file logger.
        return {**cells["data"], "step": cells["step"]}
    if "last_model_checkpoint" in cells:  # ms-swift's closing report.
        return {}
    if "objective/kl" in cells and "eps" in cells and "episode" in cells:  # TRL's PPO: a count of replies.
        return {"episodes" if name == "episode" else name: cell for name, cell in cells.items()}
    for name in _SWIFT_STEPS:
        if name in cells and (step := _STEP_OF_TOTAL.fullmatch(str(cells[name]))):
            return _swift_cells(cells, int(step[1]))
    return cells


def _swift_cells(cells: Mapping[str, Any], step: int) -> dict[str, Any]:
    plain = {name: cell for name, cell in cells.items() if name not in _SWIFT_PROGRESS}
    if elapsed := _DURATION.fullmatch(str(cells.get("elapsed_time"))):
        parts = zip(elapsed.groups(), (86400, 3600, 60, 1), strict=True)
        plain["elapsed_seconds"] = sum(int(count or 0) * seconds for count, seconds in parts)
    return {**plain, "global_step": step}
