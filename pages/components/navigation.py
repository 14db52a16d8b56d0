"""Moving between pages.

Whatever a page shows is named in its URL's query parameters, so any link can be shared or reloaded. Pages
refer to each other by their keys in `main`'s page table, such as "run", and keyword arguments become the
query: `go_to("run", id=run.id)`.

Use `link` for a link that stands alone, `render_link` inside HTML, `go_to` to leave at once, and
`go_to_later` inside a widget's callback.
"""

from collections.abc import Mapping
from html import escape
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st


def register_pages(pages: Mapping[str, Any]) -> None:
    """Store the page table for this session, so that pages can link to each other by key."""
    st.session_state["pages"] = pages


def go_to(page: str, **query: str | list[str]) -> NoReturn:
    """Switch to `page` now. The rest of the current page is not drawn."""
    st.switch_page(st.session_state["pages"][page], query_params=query)


def link(page: str, label: str, icon: str, **query: str | list[str]) -> None:
    """Draw a link to `page`. `label` is Markdown, and `icon` is the name of a Material icon."""
    st.page_link(st.session_state["pages"][page], label=label, icon=f":material/{icon}:", query_params=query)


def render_link(label: str, page: str, **query: str | list[str]) -> str:
    """Return a link as escaped HTML, for use in or among untrusted text. `page` is the page's URL path."""
    return f'<a href="{page}?{escape(urlencode(query, doseq=True))}" target="_self">{escape(label)}</a>'


def go_to_later(page: str, **query: str | list[str]) -> None:
    """Switch to `page` at the start of the next draw. For callbacks, which cannot switch pages themselves."""
    st.session_state["next_page"] = (page, query)


def follow_pending_redirect() -> None:
    """Switch to the page that `go_to_later` asked for, if any."""
    if wanted := st.session_state.pop("next_page", None):
        go_to(wanted[0], **wanted[1])
