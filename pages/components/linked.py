"""Keeping a page's view in its link, so that Back, a reload and a shared link all show the same.

The URL is the only record. Each function returns a widget's `key` and `on_change`, having set the widget to
what the URL says: `st.selectbox("View", views, **linked.choice("view", views))`. A missing or unusable
value is the default, which is left out of the URL.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import streamlit as st

from rollboard.pages.components.widget_values import on_edit, show_value

T = TypeVar("T")


def choice(name: str, options: Sequence[T], default: T | None = None) -> dict[str, Any]:
    """For a widget that picks one of `options`. The default is the first, unless it is given."""
    default = next(iter(options), None) if default is None else default
    return _bind(name, picked(name, options, default), default)


def picked(name: str, options: Sequence[T], default: T | None) -> T | None:
    """Return the option that the URL names, or else the default."""
    return next((each for each in options if str(each) == st.query_params.get(name)), default)


def choices(name: str, options: Sequence[str] | None, default: Sequence[str] = ()) -> dict[str, Any]:
    """For a widget that picks several. With `options` of None, any text will do."""
    given = st.query_params.get_all(name) if name in st.query_params else default
    usable = [each for each in dict.fromkeys(given) if each and (options is None or each in options)]
    return _bind(name, usable, list(default))


def number(name: str, default: float | None, low: float, high: float, kind: type = int) -> dict[str, Any]:
    value = default
    with suppress(ValueError):
        given = kind(st.query_params.get(name, ""))
        value = given if math.isfinite(min(given, 1e308)) and low <= given <= high else default
    return _bind(name, value, default)


def text(name: str) -> dict[str, Any]:
    return _bind(name, st.query_params.get(name, ""), "")


def flag(name: str, default: bool = False) -> dict[str, Any]:
    return _bind(name, st.query_params.get(name, str(default)).lower() in ("true", "1"), default)


def _bind(name: str, value: object, default: object) -> dict[str, Any]:
    key = f"linked-{name}"
    show_value(key, value)

    def write() -> None:
        if (chosen := st.session_state[key]) in (default, None):
            st.query_params.pop(name, None)
        else:
            # An empty list must differ from no choice at all.
            st.query_params[name] = (chosen or "") if isinstance(chosen, list) else str(chosen)

    return {"key": key, "on_change": on_edit(key, write)}
