"""The settings that were chosen for a URL task, each with its reason."""

from collections.abc import Sequence
from html import escape

import streamlit as st

from rollboard.backend.schemas.choices import choice_values
from rollboard.backend.schemas.endpoints import Choice

HEADING = "Chosen from what the preflight saw"


def show(choices: Sequence[Choice], is_open: bool = True) -> None:
    """Draw them, if there are any. A reason may quote a server's field names, so all of it is escaped."""
    if not choices:
        return
    rows = "".join(
        f"<dt>{escape(each.topic)}</dt>"
        f"<dd><code>{escape(choice_values(each))}</code><div>{escape(each.reason)}</div></dd>"
        for each in choices
    )
    with st.expander(HEADING, is_open, type="compact"):
        st.html(f'<dl class="rb-choices">{rows}</dl>')
