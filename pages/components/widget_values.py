"""Setting a widget's value so that the browser really gets it.

Streamlit sends a value only in the draw that sets it. If that draw is cut short, the browser shows an empty
widget, and then reports that as the user's choice. So a value is set in every draw, until one has ended.
"""

import streamlit as st

_UNSENT = "unsent-widgets"


def show_value(key: str, value: object) -> None:
    """Make the widget with this key show `value`. Call it before drawing the widget."""
    unsent: set[str] = st.session_state.setdefault(_UNSENT, set())
    if key in unsent or key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
        unsent.add(key)


def mark_values_sent() -> None:
    """Call this at the end of a whole draw."""
    st.session_state[_UNSENT] = set()
