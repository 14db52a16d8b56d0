"""Moving between pages. Whatever a page shows is named in its URL, so any link can be shared."""

from collections.abc import Mapping
from typing import Any, NoReturn

import streamlit as st


def register(pages: Mapping[str, Any]) -> None:
    st.session_state["pages"] = pages


def go_to(page: str, **query: str | list[str]) -> NoReturn:
    st.switch_page(st.session_state["pages"][page], query_params=query)


def link(page: str, label: str, icon: str, **query: str | list[str]) -> None:
    st.page_link(st.session_state["pages"][page], label=label, icon=f":material/{icon}:", query_params=query)
