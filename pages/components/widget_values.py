"""Getting a widget's value to the browser and back, although any click can cut a draw short.

Streamlit sends a value only in the draw that sets it. If that draw is cut short, the browser shows an empty
widget, and then reports that as the user's choice. So a value is set in every draw, until one has ended.
Nor does it call a callback again that was cut short, so each draw begins by making up for those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import streamlit as st

_UNSENT = "unsent-widgets"
_WATCHED = "watched-widgets"


@dataclass
class _Watch:
    key: str
    callback: Callable[[], None]
    handled: object  # The last value that needs no callback.

    def __call__(self) -> None:
        value = st.session_state.get(self.key)
        self.callback()
        self.handled = value


def on_edit(key: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Return an `on_change` for the widget with this key that is not lost. Call it after `show_value`."""
    watch = _Watch(key, callback, st.session_state.get(key))
    st.session_state.setdefault(_WATCHED, {})[key] = watch
    return watch


def catch_up_on_edits() -> None:
    """Call this at the start of a whole draw."""
    watched: dict[str, _Watch] = st.session_state.get(_WATCHED, {})
    for key, watch in list(watched.items()):
        if key in st.session_state and st.session_state[key] != watch.handled:
            watch()
        del watched[key]


def show_value(key: str, value: object) -> None:
    """Make the widget with this key show `value`. Call it before drawing the widget."""
    unsent: set[str] = st.session_state.setdefault(_UNSENT, set())
    if key in unsent or key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
        unsent.add(key)


def mark_values_sent() -> None:
    """Call this at the end of a whole draw."""
    st.session_state[_UNSENT] = set()
