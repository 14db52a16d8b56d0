"""The script that `rollboard serve` runs: app.py, for an install that has no checkout."""

import streamlit as st

from rollboard.dashboard import main, server_options

app = st.App(main, **server_options())
