"""Downloads of a run's data: its metrics, and its archive."""

from functools import partial
from typing import Literal

import streamlit as st

from rollboard.backend.schemas.runs import Run
from rollboard.pages.data import downloads
from rollboard.pages.data.connection import client

_KINDS: dict[Literal["csv", "parquet", "json"], str] = {
    "csv": "CSV",
    "parquet": "Parquet",
    "json": "TRL log history",
}


def show(run: Run) -> None:
    metrics, archive = st.columns(2, border=True)
    with metrics:
        st.markdown("**Metrics**")
        st.caption("A row for each step." if run.metric_names else "This run has none.")
        with st.container(horizontal=True):
            for kind, label in _KINDS.items():
                st.download_button(
                    label,
                    partial(client().metrics_file, run.id, kind),
                    f"{run.id}-metrics.{kind}",
                    icon=":material/download:",
                    on_click="ignore",
                    disabled=not run.metric_names,
                )
    with archive:
        st.markdown("**The whole run**")
        st.caption(
            "One file that another Rollboard imports."
            if run.is_finished
            else "It can be saved once the run has ended."
        )
        with st.container(horizontal=True):
            choices = {"Zip file": True, **({"Without checkpoints": False} if run.checkpoints else {})}
            for label, is_whole in choices.items():
                address = downloads.address_of_run(run.id, is_whole)
                st.link_button(label, address, icon=":material/download:", disabled=not run.is_finished)
