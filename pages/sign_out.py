"""The sign-out page. It is listed only when the dashboard has a login."""

from pathlib import Path
from urllib.parse import unquote

import streamlit as st

from rollboard.backend.core.urls import LOGIN_PATH, USER_HEADER
from rollboard.pages.components.widgets import title


def is_signed_in() -> bool:
    return USER_HEADER in st.context.headers


def show() -> None:
    user = unquote(st.context.headers[USER_HEADER])
    title("Sign out", [f"Signed in as {user}" if user else "Signed in with the password", "Runs go on"])
    st.html(Path(__file__).with_name("sign_out.css"))
    # A form, since only an HTTP response can remove the cookie.
    st.html(
        f'<form method="post" action="{LOGIN_PATH}/out"><button class="rb-sign-out">Sign out</button></form>'
    )
