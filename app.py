"""The dashboard, for `streamlit run app.py`."""

import streamlit as st

from rollboard.dashboard import main, server_options

app = st.App(main, **server_options())
