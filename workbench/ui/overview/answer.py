"""The front page's answer, its command, and the buttons that find out what is not yet known."""

from dataclasses import replace

import streamlit as st

from workbench.api import finding_out
from workbench.api.answer import Answer, Evaluation, on_more_gpus
from workbench.api.finding_out import Check
from workbench.api.launch import default_engine
from workbench.api.memory import Setup, variant_of
from workbench.core.words import in_words
from workbench.ui.common import asked, blocks, choices, file_change, paste_box, state, ways_forward
from workbench.ui.common.fields import field
from workbench.ui.common.text import plain
from workbench.ui.overview import measure
from workbench.views.decision import answer as parts
from workbench.views.decision import evidence
from workbench.views.decision.fleet_chart import Latency

_LATENCIES: dict[str, Latency] = {"First token": "ttft", "Each token after": "tpot"}


def show(setup: Setup) -> None:
    deployment = paste_box.loaded_deployment()
    found = asked.answer(asked.question(paste_box.with_own_arguments(setup)))
    decision, viewed = found.decision, asked.in_view(found)
    today = variant_of(replace(setup, flags=deployment.flags)).name if deployment else None
    measure.progress()
    blocks.show(parts.figures(decision, viewed, today))
    # Above the command, whose length varies, so that they stay on a laptop's first screen.
    with st.container(horizontal=True, vertical_alignment="center"):
        _next_steps(found, viewed)
        measure.button(found, viewed)
        _report(found)
        _pick_option(found, viewed)
        _links(found, viewed)
    if viewed:
        if viewed is not found.best:
            st.caption(plain(f"This is for {_title(found, viewed)}, which is not the one advised."))
        if (
            deployment
            and decision.question.goal.is_fleet
            and viewed.replicas != (deployment.replicas or 1)
        ):
            st.caption(f"Also set the number of replicas to {viewed.replicas:,}.")
        if not (deployment and file_change.show(deployment, viewed.setup)):
            st.code(viewed.command, language="bash", wrap_lines=True)
    warnings, why = parts.explanation(decision, found.evidence, viewed)
    blocks.show(warnings)
    with st.expander("Why, and what is still unmeasured"):
        blocks.show(why)
    _evidence(found, viewed)
    if viewed:
        _cost(found)


def _evidence(found: Answer, viewed: Evaluation | None) -> None:
    rivals = found.decision.on_gpu(viewed.gpu) if viewed else found.decision.rivals
    if not any(each.published or each.known_faults for each in rivals):
        return
    title = "Published scores and known faults, with their sources"
    # Drawn only when open, since a plot is slow to load.
    if not (section := st.expander(title, key="evidence_open", on_change="rerun")).open:
        return
    with section:
        if chart := evidence.scores_figure(rivals):
            st.plotly_chart(chart, key="published-chart")
        blocks.show(evidence.evidence_blocks(rivals))


def _title(found: Answer, option: Evaluation) -> str:
    several = len(found.decision.question.setups) > 1
    return in_words(option.variant) + f" on the {option.gpu}" * several


def _pick_option(found: Answer, viewed: Evaluation | None) -> None:
    options = {asked.option_key(each): each for each in found.decision.options}
    if viewed and len(options) > 1:
        st.selectbox(
            "Option in view",
            options,
            format_func=lambda key: f"Command for {_title(found, options[key])}",
            label_visibility="collapsed",
            width=330,
            **state.bound("option", asked.option_key(viewed)),
        )


def _next_steps(found: Answer, viewed: Evaluation | None) -> None:
    decision = found.decision
    wider = on_more_gpus(decision)
    if viewed and (check := finding_out.quality_check(decision, viewed, wider)):
        _find_out("Check quality", check)
    if viewed and (check := finding_out.speed_check(decision, viewed)):
        _find_out("Measure speed", check)
    if wider:
        st.button(
            f"Try {wider.flags.tensor_parallel_size} GPUs",
            help=plain(
                f"{in_words(decision.baseline.variant)} cannot serve this load as it stands."
            ),
            on_click=state.change_setup,
            args=[wider.flags],
        )


def _find_out(label: str, check: Check) -> None:
    if not st.button(label, type="primary" if check.kind == "quality" else "secondary"):
        return
    chosen = ways_forward.run_choices(check)
    if check.obstacle:
        st.dialog(label, width="medium")(ways_forward.show)(check, chosen)
    else:
        # vLLM gets the flags that the check was planned with, and the machine's own engine.
        flags = check.flags.given() if default_engine() == "vllm" else {}
        ways_forward.open_run(chosen | flags | {"engine": None})


def _report(found: Answer) -> None:
    st.download_button(
        "Report",
        lambda: found.html().encode(),
        "decision.html",
        help="This decision as one HTML file, which opens offline.",
        icon=":material/download:",
        on_click="ignore",
    )


def _links(found: Answer, viewed: Evaluation | None) -> None:
    question = state.link_params() | {
        "model": state.get("model", found.decision.question.setups[0].model.name)
    }
    st.space("stretch")
    st.caption("The detail:", width="content")
    advised = {state.ADVISED: "1"} if viewed else {}
    st.page_link("pages/memory.py", label="Memory", query_params=question | advised)
    # The view that has this load's figures. The first is about one request alone.
    loaded = {"speed_view": "Concurrency"}
    st.page_link("pages/speed.py", label="Speed", query_params=question | loaded)
    tested = (each.quality for each in (viewed, *found.decision.rivals) if each and each.quality)
    if quality := next(tested, None):
        st.page_link(
            "pages/compare.py", label="Quality", query_params={"experiment": quality.experiment_id}
        )


def _cost(found: Answer) -> None:
    fleet = found.decision.question.goal.is_fleet
    title = "What further GPUs would buy" if fleet else "Cost in detail, and users per server"
    # Drawn only when open, since each point is a simulation.
    if not (section := st.expander(title, key="cost_open", on_change="rerun")).open:
        return
    with section:
        if fleet:
            latency = _LATENCIES[choices.tabs("Latency", "size_latency", list(_LATENCIES))]
            st.plotly_chart(found.chart(latency), key="size-chart")
            st.caption("Each line starts at an option, and shows what further replicas would buy.")
        else:
            with st.container(horizontal=True):
                field(asked.GOAL["busy_share"])
                field(asked.GOAL["min_tokens_per_s"])
            blocks.show([parts.cost_table(found.decision)])
