"""Moving between pages. Whatever a page shows is named in its URL, so any link can be shared."""

from collections.abc import Mapping
from html import escape
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st


def register(pages: Mapping[str, Any]) -> None:
    st.session_state["pages"] = pages


def go_to(page: str, **query: str | list[str]) -> NoReturn:
    st.switch_page(st.session_state["pages"][page], query_params=query)


def link(page: str, label: str, icon: str, **query: str | list[str]) -> None:
    st.page_link(st.session_state["pages"][page], label=label, icon=f":material/{icon}:", query_params=query)


def anchor(label: str, page: str, **query: str | list[str]) -> str:
    """A link as HTML, for use among outside text."""
    return f'<a href="{page}?{escape(urlencode(query, doseq=True))}" target="_self">{escape(label)}</a>'


def go_next(page: str, **query: str | list[str]) -> None:
    """For a callback, which cannot switch pages itself."""
    st.session_state["next_page"] = (page, query)


def follow_callback() -> None:
    if wanted := st.session_state.pop("next_page", None):
        go_to(wanted[0], **wanted[1])
