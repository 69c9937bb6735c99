"""Launch an experiment, and follow it."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from workbench.api.finding_out import STAND_IN, emulation_check, same_model, stand_in_variants
from workbench.api.jobs import EngineSpec
from workbench.api.launch import engine_fields, launch_advice
from workbench.core.words import in_words
from workbench.ui.common import choices, state, ways_forward
from workbench.ui.common.checkup import show_checkup
from workbench.ui.common.text import errors_shown, plain
from workbench.ui.run import job_panel, quality_form
from workbench.ui.run.engine_form import engine_form, show_machine_note
from workbench.ui.run.speed_form import speed_form

FORMS: dict[str, Callable[[dict[str, Any]], EngineSpec | None]] = {
    "One prompt": quality_form.one_prompt_form,
    "Prompt set": quality_form.prompt_set_form,
    "Upload": quality_form.upload_form,
    "Speed": lambda engine: speed_form(engine_fields(**engine)),
}

show_machine_note()
with errors_shown():
    with st.sidebar:
        engine = engine_form()
    asked = engine["model"]
    standing_in = engine["engine"] == "torch" and same_model(state.get("stand_in_for"), asked)
    if standing_in:
        engine |= {"model": STAND_IN, "variants": stand_in_variants(engine["variants"])}
    names = [*map(in_words, engine["variants"])]
    if len(names) > 2:
        names[1:] = [f"{len(names) - 1} other precisions"]
    model, variants = plain(engine["model"]), plain(" with ".join(names))
    origin = "emulated in torch" if engine["engine"] == "torch" else "measured on vLLM"
    st.subheader(f"Compare {variants}, {origin}.", anchor=False)
    st.caption(f"The model is {model}. Jobs go on in the background if you leave this page.")
    if standing_in:
        st.info(
            plain(
                f"{ways_forward.STAND_IN_NAME} is a stand-in for {asked}. It shows how the test "
                "works, and its verdict says nothing about your model."
            )
        )
        st.button("Stop using the stand-in", on_click=state.put, kwargs={"stand_in_for": None})
    elif engine["engine"] == "torch":
        check = emulation_check(asked, engine["variants"], state.flags())
        if check.obstacle:
            with st.container(border=True):
                ways_forward.show(check, {})
    elif "urls" not in engine:
        show_checkup(engine["model"])
    for advice in launch_advice(engine["model"], engine["variants"], engine["engine"]):
        st.warning(plain(advice))
    form = choices.tabs("What to run", "workload", list(FORMS))
    if spec := FORMS[form](engine):
        if standing_in:
            name = ": ".join(filter(None, [f"Stand-in for {asked}", spec.name]))
            spec = spec.model_copy(update={"name": name})
        job_panel.launch(spec)

with errors_shown():
    job_panel.show_jobs()
