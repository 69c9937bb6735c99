"""The Speed page's predicted views, each with what is stored and published laid over it."""

import streamlit as st

from workbench.api import speed_views, timed_beside
from workbench.api.recommendation import PRIORITIES, PRIORITY_WORDS, recommend_for
from workbench.api.speed import Setup, SpeedComparison, compare_pairs, corrected
from workbench.core.load import Load
from workbench.ui.common import choices, speed_inputs, state
from workbench.ui.common.blocks import bullets, lead, show_advice, table
from workbench.ui.common.text import plain
from workbench.views.decision.recommendation import candidate_rows
from workbench.views.performance import charts
from workbench.views.performance.prediction import HOW_TO_READ, load_rows, load_words, tradeoff_rows

_FIGURE_NAMES = {
    "Throughput": "output_tokens_per_s",
    "Time to first token": "ttft_ms",
    "Time per output token": "tpot_ms",
}


def show_context(setup: Setup, load: Load) -> None:
    comparison, evidence = _compared(setup, load, skip_windows=True), _evidence(setup)
    headline, *answers = speed_views.context_answers(comparison, evidence)
    lead(headline)
    chart = charts.context_figure(comparison, evidence.points, evidence.lines)
    st.plotly_chart(chart, key="speed-chart")
    _show_left_out(setup)
    bullets(answers)
    st.markdown(
        f"**The first token and the rest**, for one prompt of {load.input_len:,} tokens (predicted)"
    )
    table(tradeoff_rows(comparison))
    show_advice(comparison)


def show_concurrency(setup: Setup, load: Load) -> None:
    comparison, evidence = _compared(setup, load), _evidence(setup)
    headline, *answers = speed_views.concurrency_answers(comparison, evidence)
    lead(headline)
    figure = _FIGURE_NAMES[choices.tabs("Figure", "speed_figure", list(_FIGURE_NAMES))]
    published = speed_views.published_points(comparison, evidence)
    closed = speed_views.by_concurrency(comparison)
    st.plotly_chart(
        charts.load_figure(closed, figure, evidence.points, published), key="speed-chart"
    )
    _show_left_out(setup, load)
    if paced := timed_beside.paced_rows(speed_inputs.stored_points(), setup):
        st.markdown("**Your timings at a rate**, each beside a prediction of the same load")
        table(paced)
        st.caption(
            "Medians. These predictions are not corrected by your timings. On the chart, a star "
            "stands at the mean number of requests in flight."
        )
    st.markdown(f"**Under this load:** {load_words(load)} (predicted)")
    table(load_rows(comparison))
    st.caption(HOW_TO_READ)
    bullets(answers)
    show_advice(comparison)


def show_bandwidth(setup: Setup, load: Load) -> None:
    comparison, evidence = _compared(setup, load), _evidence(setup)
    lead(speed_views.bandwidth_answer(comparison))
    chart = charts.bandwidth_figure(comparison, evidence.points, evidence.lines)
    st.plotly_chart(chart, key="speed-chart")
    _show_left_out(setup)
    st.caption(
        "Bytes of weights and cache in a step, which are always computed, over the step's time. "
        "The rest of the time is the fixed cost of each kernel, which FP8 does not shrink: a "
        "variant can be faster and still be further from the peak."
    )
    bullets(timed_beside.without_bandwidth(evidence.points, comparison) + evidence.assumptions)
    show_advice(comparison)


def show_recommendation(setup: Setup, load: Load) -> None:
    chosen = state.get("priority")
    priority = chosen if chosen in PRIORITIES else "throughput"
    found = recommend_for(setup, load, priority, speed_inputs.stored_results())
    lead(found.sentence)
    st.radio(
        "What comes first",
        PRIORITIES,
        format_func=lambda name: PRIORITY_WORDS[name].capitalize(),
        horizontal=True,
        **state.bound("priority", priority),
    )
    table(candidate_rows(found))
    bullets(found.reasons)
    if found.command:
        st.code(found.command, language="bash", wrap_lines=True)
        st.markdown("**Still unmeasured**")
        bullets(found.unmeasured)
        variants = " ".join(each.variant for each in found.candidates)
        if st.button("Check it on Run"):
            state.put(variants=variants, model=state.get("model", setup.model.name))
            st.switch_page("pages/run.py")


def _show_left_out(setup: Setup, load: Load | None = None) -> None:
    for text in timed_beside.left_out(speed_inputs.stored_points(), setup, load):
        st.caption(plain(text))


def _compared(setup: Setup, load: Load, skip_windows: bool = False) -> SpeedComparison:
    return corrected(compare_pairs(setup, load, skip_windows), speed_inputs.stored_points())


def _evidence(setup: Setup) -> speed_views.Evidence:
    return speed_views.evidence_for(setup, speed_inputs.stored_points())
