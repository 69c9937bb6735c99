"""The Compare page's views other than the tokens."""

from typing import Any

import streamlit as st

from workbench.api.experiment import Assessment, Experiment, Margins
from workbench.ui.common.text import plain
from workbench.ui.compare.tool_failures import show_tool_failures
from workbench.views.quality import diagnosis_words, quality_charts, quality_tables, quality_words

_TERMS = {
    "Variant": "Weights/cache. The control is the baseline against itself: the noise floor.",
    "Mean KL (nats)": "How far the next-token distribution moves, on average. 0 is identical.",
    "Mean KL, at least (nats)": "vLLM returns the top logprobs only, which give a lower bound.",
    "p99 KL (nats)": "One token in a hundred moves further than this.",
    "Clear flips": "The top token changed, although the baseline clearly preferred it.",
    "Near-tie flips": "The top token changed where the baseline's top two were nearly level.",
    "Perplexity ratio": "Of the baseline's text, under the variant over under the baseline.",
    "Own replies": "The longest prompts are sent again, to be found in the prefix cache.",
    "Origin": "Measured comes from vLLM, and emulated from the torch engine.",
}


def show_statistics(result: Experiment, assessments: list[Assessment], margins: Margins) -> None:
    for each in assessments[1:]:
        st.markdown(plain(quality_words.explanation(each, assessments[0])))
    terms = {name: st.column_config.TextColumn(help=text) for name, text in _TERMS.items()}
    st.dataframe(quality_tables.verdict_table(assessments), hide_index=True, column_config=terms)
    if len(decoded := quality_tables.decoded_table(assessments)):
        st.markdown("**What each server wrote by itself, scored under the baseline**")
        st.dataframe(decoded, hide_index=True, column_config=terms)
    if len(astray := quality_tables.astray_table(assessments)):
        st.markdown("**Replies that turned implausible**")
        st.dataframe(astray, hide_index=True)
    details = [*quality_tables.reasons(assessments), result.scope(assessments[-1].run)]
    st.caption("  \n".join(map(plain, details)))
    _chart_grid(quality_charts.statistics_charts(result, assessments, margins))
    level = f"{margins.confidence * 100:g}%"
    st.caption(f"Intervals are {level}, paired, seeded and clustered by prompt.")


def show_tasks(result: Experiment, assessments: list[Assessment]) -> None:
    tasks = quality_tables.plain_task_table(assessments)
    if tasks.empty:
        st.info(
            "No prompt here has a checked answer. On Run, choose the arithmetic, code, tools or "
            "needles set, or upload a file with an `expected` column."
        )
    else:
        st.dataframe(tasks, hide_index=True)
        st.caption("A task says nothing when the baseline itself gets under half of it right.")
    _chart_grid(quality_charts.needle_charts(result))
    changed = quality_tables.changed_answers(result)
    if not changed.empty:
        st.markdown("**Answers that changed, and outputs that collapsed**")
        st.dataframe(changed, hide_index=True)
    show_tool_failures(result)


def show_why(result: Experiment, assessments: list[Assessment], margins: Margins) -> None:
    if lines := quality_tables.diagnosis_lines(result, assessments):
        advice, cause = diagnosis_words.advice(result, assessments)
        st.markdown(f"**{plain(advice)}** {plain(cause)}")
        commands = quality_tables.recipe_commands(result, assessments)
        st.code("\n".join(commands), language="bash", wrap_lines=True)
        st.markdown("\n".join(f"- {plain(line)}" for line in lines))
        _chart_grid(quality_charts.diagnosis_charts(result, margins))
    else:
        st.info(
            "To see which layers and heads the error comes from, and to get a recipe, choose a "
            "prompt set or a file on Run and press **Find the cause**."
        )
    st.markdown("**Why the kernel matters at long context**")
    st.caption(quality_tables.ACCUMULATION_CAPTION)
    st.plotly_chart(quality_charts.accumulation_chart())


def show_engine(result: Experiment) -> None:
    st.dataframe(quality_tables.engine_table(result), hide_index=True)
    for run in result.run_rows:
        if run["command"]:
            with st.expander(plain(f"Command and log of {result.name_of(run)}")):
                st.code(run["command"], language="bash", wrap_lines=True)
                st.code(run["log"] or "", language=None, height=300)


def _chart_grid(charts: dict[str, Any]) -> None:
    for index, (title, chart) in enumerate(charts.items()):
        if index % 2 == 0:
            columns = st.columns(2)
        columns[index % 2].markdown(f"**{plain(title)}**")
        columns[index % 2].plotly_chart(chart, key=title)
