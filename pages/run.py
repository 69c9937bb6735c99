"""Launch an experiment, and follow it."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from workbench.api.jobs import EngineSpec
from workbench.api.launch import engine_fields, launch_advice
from workbench.ui.common import choices
from workbench.ui.common.checkup import show_checkup
from workbench.ui.common.text import errors_shown, plain
from workbench.ui.compare import comparison
from workbench.ui.run import job_panel, quality_form
from workbench.ui.run.engine_form import engine_form, show_machine_note, show_size_note
from workbench.ui.run.speed_form import speed_form
from workbench.views.quality.quality_tables import headline
from workbench.views.sentences.words import listed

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
    model, variants = plain(engine["model"]), plain(listed(engine["variants"]))
    origin = "emulated in torch" if engine["engine"] == "torch" else "measured on vLLM"
    st.subheader(f"Compare {variants}, {origin}.", anchor=False)
    st.caption(f"The model is {model}. Jobs go on in the background if you leave this page.")
    if engine["engine"] == "torch":
        show_size_note(engine["model"])
    elif "urls" not in engine:
        show_checkup(engine["model"])
    for advice in launch_advice(engine["model"], engine["variants"], engine["engine"]):
        st.warning(plain(advice))
    form = choices.tabs("What to run", "workload", list(FORMS))
    if spec := FORMS[form](engine):
        job_panel.launch(spec)

with errors_shown():
    job_panel.show_queue()
    job_panel.show_warm_engines()
    job = job_panel.followed_job()
    if job and not job.active:
        job_panel.show_ending(job)
        if job.kind == "speed":
            job_panel.link_to_timings(job)
        elif result := comparison.open_experiment(job.job_id):
            st.subheader(plain(headline(result.assess())), anchor=False)
            st.page_link(
                "pages/compare.py",
                label="Open in Compare",
                icon=":material/compare:",
                query_params={"experiment": job.job_id},
            )
            comparison.draw_tokens(result.token_view())
