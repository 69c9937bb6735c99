"""The form for a report's production load."""

import inspect

from streamlit.testing.v1 import AppTest

import workbench


def form():
    import streamlit as st

    from workbench.ui.common.report_form import report_form

    st.session_state["given"] = report_form()


def test_the_load_counts_only_once_it_is_whole():
    app = AppTest.from_function(form, default_timeout=60).run()
    app.selectbox[0].select("L4").run()
    for index, value in enumerate([50.0, 4000, 300, 1000.0]):
        app.number_input[index].set_value(value).run()
    assert app.session_state["given"] == {} and "incomplete" in app.caption[0].value
    app.number_input[4].set_value(40.0).run()
    given = app.number_input[5].set_value(20).run().session_state["given"]
    assert (given["gpu"], given["tpot_ms"], given["prefix_share"]) == ("L4", 40, 0.2)
    inspect.signature(workbench.report).bind("demo", **given)
