"""Check the values that users' code returns. Nothing is coerced: `"1"` is no number and `"False"` no flag.

NumPy's and torch's scalars and arrays count as the Python values that they hold.
"""

import math
from collections.abc import Mapping, Set
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from rollboard.backend.core.external_values import MAX_REWARD


class WrongValue(Exception):
    """A user's value is not of the kind that was asked for. The message names it, and never quotes it."""


def require_number(value: object, what: str) -> float:
    """Return a finite number, or a bool, as a float."""
    scalar = _unwrap(value)
    if not isinstance(scalar, Real | Decimal):
        raise WrongValue(f"{what} must be a number, and is {_kind(scalar)}")
    try:
        number = float(scalar)
    except OverflowError:
        number = math.inf
    if not abs(number) <= MAX_REWARD:
        shown = "NaN" if math.isnan(number) else f"{number:g}"
        raise WrongValue(f"{what} must be within ±{MAX_REWARD:g}, and is {shown}")
    return number


def require_flag(value: object, what: str) -> bool:
    """Return True, False, 1 or 0 as a bool."""
    scalar = _unwrap(value)
    if not isinstance(scalar, Real):
        raise WrongValue(f"{what} must be True or False, and is {_kind(scalar)}")
    if float(scalar) not in (0, 1):
        raise WrongValue(f"{what} must be True or False, and is {float(scalar):g}")
    return bool(scalar)


def require_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise WrongValue(f"{what} must be text, and is {_kind(value)}")
    return value


def is_list(value: object) -> bool:
    """Return whether a value holds items in order. A dict gives its keys, and a DataFrame its columns."""
    if isinstance(value, str | bytes | bytearray | Mapping | Set) or hasattr(value, "columns"):
        return False
    return hasattr(value, "__iter__") and getattr(value, "ndim", 1) > 0


def require_list(value: Any, what: str) -> list[Any]:
    if not is_list(value):
        raise WrongValue(f"{what} must be a list, and is {_kind(value)}")
    return list(value)


def _unwrap(value: Any) -> object:
    with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # Not an array of one element.
        return value.item()
    return value


def _kind(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"
