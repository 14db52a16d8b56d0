"""The template filters `compact` and `sparse`, which write a value in few tokens and lose nothing.

Stored templates use them, so the text that they give must never change.
"""

import json
from collections import defaultdict
from typing import Any

_PACKED_VECTOR, _PACKED_ROW = 8, 3  # From these lengths on, single digits need no spaces between them.


def compact(value: Any) -> str:
    """Write 1.0 as `1`, [3, 4] as `3 4`, and a grid as a line for each row. Text stays as it is."""
    if isinstance(value, str):
        return value
    if _is_vector(value):
        return _row(value, _are_digits(value) and len(value) >= _PACKED_VECTOR)
    if _is_grid(value):
        is_packed = all(map(_are_digits, value)) and len(value[0]) >= _PACKED_ROW
        return "".join(f"\n{_row(row, is_packed)}" for row in value)
    return json.dumps(_without_zero_decimals(value), ensure_ascii=False)


def sparse(value: Any) -> str:
    """Write a vector or a grid by the places that are not 0, as in `50 zeros but 1 at 2 47`.

    Any other value is written as `compact` does.
    """
    if _is_vector(value):
        size, cells = str(len(value)), [(str(place), each) for place, each in enumerate(value)]
    elif _is_grid(value):
        size = f"{len(value)}x{len(value[0])}"
        cells = [(f"{y},{x}", each) for y, row in enumerate(value) for x, each in enumerate(row)]
    else:
        return compact(value)
    places = defaultdict(list)
    for place, each in cells:
        if each:
            places[each].append(place)
    listed = "; ".join(f"{compact(each)} at {' '.join(places[each])}" for each in sorted(places))
    return f"{size} zeros but {listed}" if listed else f"{size} zeros"


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(type(each) in (int, float) for each in value)


def _is_grid(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_vector, value)) and len(set(map(len, value))) == 1


def _are_digits(vector: list[float]) -> bool:
    return all(each in range(10) for each in vector)


def _row(vector: list[float], is_packed: bool) -> str:
    return ("" if is_packed else " ").join(map(str, _without_zero_decimals(vector)))


def _without_zero_decimals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_zero_decimals(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_zero_decimals(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
