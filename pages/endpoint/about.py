"""What a server says about itself."""

import json

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.schemas.endpoints import Description
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client
from rollboard.pages.endpoint.state import Inspection


def summary(inspection: Inspection) -> DeltaGenerator:
    """Returns its row, which has room for a button."""
    overview = inspection.overview
    description = overview.description
    name, version = (description.metadata.get(key) for key in ("name", "version"))
    facts = [
        " ".join(str(each) for each in (name, version) if each),
        description.url,
        f"health: {description.health or 'no answer'}",
        f"{len(description.tools)} tools" if description.tools else "",
    ]
    with (row := st.container(horizontal=True, vertical_alignment="center")):
        notice("bad" if overview.problem else "good", " · ".join(filter(None, facts)), overview.problem or "")
        if overview.has_saved_token and st.button("Forget its token", icon=":material/key_off:"):
            client().change_token(description.url, None)
            overview.has_saved_token = False
            st.rerun()
    return row


def schemas(description: Description) -> None:
    if description.tools:
        st.markdown("**Tools**")
        rows = (
            {"Tool": tool.name, "Description": tool.description, "Arguments": json.dumps(tool.input_schema)}
            for tool in description.tools
        )
        st.dataframe(pd.DataFrame(rows), hide_index=True)
    splits = {"splits": description.splits} if description.splits else {}
    documents = {
        **{
            f"{kind.capitalize()} schema": description.schemas.get(kind)
            for kind in ("action", "observation", "state")
        },
        "Metadata": {**description.metadata, **splits},
    }
    columns = [*st.columns(2), *st.columns(2)]
    for column, (heading, document) in zip(columns, documents.items(), strict=True):
        column.markdown(f"**{heading}**")
        if document:
            text = json.dumps(document, indent=2, ensure_ascii=False)
            column.code(text, language="json", wrap_lines=True, height=380)
        else:
            column.caption("The server publishes none.")
