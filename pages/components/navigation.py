"""Moving between pages.

Whatever a page shows is named in its URL's query parameters, so any link can be shared or reloaded. Pages
refer to each other by their keys in `main`'s page table, such as "run", and keyword arguments become the
query: `go_to("run", id=run.id)`.

Use `link` for a link that stands alone, `render_link` inside HTML, `go_to` to leave at once, and
`go_to_later` inside a widget's callback.
"""

import secrets
from collections.abc import Mapping
from html import escape
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st


def register_pages(pages: Mapping[str, Any]) -> None:
    """Store the page table for this session, so that pages can link to each other by key."""
    st.session_state["pages"] = pages


class Leave(Exception):
    """Ends a draw, so that `main` can follow the link that `go_to` asked for."""


def go_to(page: str, **query: str | list[str]) -> NoReturn:
    """Switch to `page` now. The rest of the current page is not drawn.

    A dialog or a fragment would catch `Leave`. There, call `go_to_later` and `st.rerun`.
    """
    go_to_later(page, **query)
    raise Leave


def link(page: str, label: str, icon: str, **query: str | list[str]) -> None:
    """Draw a link to `page`. `label` is Markdown, and `icon` is the name of a Material icon."""
    st.page_link(st.session_state["pages"][page], label=label, icon=f":material/{icon}:", query_params=query)


def render_link(label: str, page: str, **query: str | list[str]) -> str:
    """Return a link as escaped HTML, for use in or among untrusted text. `page` is the page's URL path."""
    return f'<a href="{page}?{escape(urlencode(query, doseq=True))}" target="_self">{escape(label)}</a>'


def go_to_later(page: str, **query: str | list[str]) -> None:
    """Switch to `page` at the start of the next draw. For callbacks, which cannot switch pages themselves."""
    st.session_state["next_page"] = (page, query, secrets.token_hex(4), None)


def follow_pending_link(current: str) -> bool:
    """Draw the link that was asked for, which the browser clicks. Returns whether there was one.

    `st.switch_page` would first write the new query into the old page's entry in the history, and Back would
    then lead to the wrong run. The link is drawn until the browser has left the page `current`.
    """
    if (wanted := st.session_state.pop("next_page", None)) is None:
        return False
    page, query, name, origin = wanted
    here = (current, {key: st.query_params.get_all(key) for key in st.query_params})
    listed = {key: [value] if isinstance(value, str) else value for key, value in query.items()}
    if origin not in (None, here):
        return False
    if here == (st.session_state["pages"][page].url_path, listed):
        st.rerun()
    st.session_state["next_page"] = (page, query, name, here)
    with st.container(key=f"go-to-{name}"):
        link(page, "Go on", "arrow_forward", **query)
    return True
