"""A widget's value is sent again after a draw that was cut short, and only then."""

from streamlit.testing.v1 import AppTest


def page():
    import streamlit as st

    from rollboard.pages.components.widget_values import mark_values_sent, show_value

    show_value("runs", ["a"])
    st.multiselect("Runs", ["a", "b"], key="runs")
    st.session_state["draws"] = st.session_state.get("draws", 0) + 1
    if st.session_state["draws"] == 1:
        st.rerun()
    mark_values_sent()


def test_the_value_outlasts_a_cut_draw_and_then_leaves_typing_alone():
    app = AppTest.from_function(page, default_timeout=120).run()
    assert app.session_state["draws"] == 2
    assert app.multiselect[0].proto.set_value
    assert not app.run().multiselect[0].proto.set_value
    assert app.multiselect[0].value == ["a"]
