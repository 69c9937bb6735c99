"""The Speed page's predicted views, each with what is stored and published laid over it."""

import streamlit as st

from workbench.api.answer import DecidedServer
from workbench.api.measurements import TimedPoint
from workbench.api.memory import Setup
from workbench.core.load import Load
from workbench.core.words import continued
from workbench.ui.common import asked, choices
from workbench.ui.common.blocks import bullets, lead, table
from workbench.ui.common.text import plain
from workbench.views.performance import answers, charts, conversation_charts
from workbench.views.performance.answers import SpeedComparison
from workbench.views.performance.prediction import HOW_TO_READ, load_rows, tradeoff_rows

_FIGURE_NAMES = {
    "Throughput": "output_tokens_per_s",
    "Time to first token": "ttft_ms",
    "Time per output token": "tpot_ms",
}


def show_context(server: DecidedServer) -> None:
    setup, load = server.setup, server.load
    comparison, timings = server.compared(skip_windows=True), _timings(setup)
    headline, *sentences = answers.context_answers(comparison, timings)
    lead(headline)
    chart = charts.context_figure(comparison, timings.points, timings.lines)
    st.plotly_chart(chart, key="speed-chart")
    _show_left_out(setup)
    bullets(sentences)
    st.markdown(
        f"**The first token and the rest**, for one prompt of {load.input_len:,} tokens (predicted)"
    )
    table(tradeoff_rows(comparison))
    # Conversations take a second to simulate, and nothing else in this view needs that.
    _show_advice(comparison, simulate=not load.has_history)
    if load.has_history:
        st.caption("For queues and cache hits under this load, see Concurrency and Conversations.")


def show_concurrency(server: DecidedServer) -> None:
    setup, load = server.setup, server.load
    comparison, timings = server.compared(), _timings(setup)
    headline, *sentences = answers.concurrency_answers(comparison, timings)
    lead(headline)
    figure = _FIGURE_NAMES[choices.tabs("Figure", "speed_figure", list(_FIGURE_NAMES))]
    published = answers.published_points(comparison, timings)
    closed = answers.by_concurrency(comparison)
    st.plotly_chart(
        charts.load_figure(closed, figure, timings.points, published), key="speed-chart"
    )
    _show_left_out(setup, load)
    if paced := answers.paced_rows(_points(), setup):
        st.markdown("**Your timings at a rate**, each beside a prediction of the same load")
        table(paced)
        st.caption(
            "Medians. These predictions are not corrected by your timings. On the chart, a star "
            "stands at the mean number of requests in flight."
        )
    st.markdown(f"**Under this load:** {load.words} (predicted)")
    table(load_rows(comparison))
    st.caption(HOW_TO_READ)
    bullets(sentences)
    _show_advice(comparison)


def show_conversations(server: DecidedServer) -> None:
    comparison = server.compared()
    if not comparison.load.has_history:
        lead("This load has no conversations, so a larger cache keeps nothing more between turns.")
        st.caption("Give it several turns in the sidebar, or a trace that has prefixes.")
        return
    headline, *sentences = conversation_charts.sentences(comparison)
    lead(f"Predicted: {continued(headline)}")
    with st.spinner("Simulating each number of conversations"):
        figures = conversation_charts.figures(comparison)
    for column, figure in zip(st.columns(2), figures, strict=False):
        column.plotly_chart(figure)
    bullets(sentences)
    st.caption(
        "A conversation is warm while its earlier turns are still in the cache. Once there are "
        "more than it holds, each turn must read them again, and the first token waits for that."
    )


def show_bandwidth(server: DecidedServer) -> None:
    setup = server.setup
    comparison, timings = server.compared(), _timings(setup)
    lead(answers.bandwidth_answer(comparison))
    chart = charts.bandwidth_figure(comparison, timings.points, timings.lines)
    st.plotly_chart(chart, key="speed-chart")
    _show_left_out(setup)
    st.caption(
        "Bytes of weights and cache in a step, which are always computed, over the step's time. "
        "The rest of the time is the fixed cost of each kernel, which FP8 does not shrink: a "
        "variant can be faster and still be further from the peak."
    )
    bullets(answers.without_bandwidth(timings.points, comparison) + timings.assumptions)
    _show_advice(comparison)


def _show_left_out(setup: Setup, load: Load | None = None) -> None:
    for text in answers.left_out(_points(), setup, load):
        st.caption(plain(text))


def _timings(setup: Setup) -> answers.Timings:
    return answers.timings_for(setup, _points())


def _points() -> list[TimedPoint]:
    return list(asked.evidence().timings)


def _show_advice(comparison: SpeedComparison, simulate: bool = True) -> None:
    if advice := comparison.advice_notes(simulate=simulate):
        st.info("\n\n".join(plain(note.text) for note in advice), icon=":material/lightbulb:")
    if wide := comparison.wide_ranges:
        st.caption(plain(wide.text))
