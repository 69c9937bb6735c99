"""The Compare page's views other than the tokens."""

from typing import TYPE_CHECKING, Any

import streamlit as st

from workbench.api.experiment import Assessment, Experiment, Margins
from workbench.ui.common import blocks
from workbench.ui.common.text import plain
from workbench.ui.compare.tool_failures import show_tool_failures
from workbench.views.quality import diagnosis_words, quality_charts, quality_tables, quality_words

if TYPE_CHECKING:
    import pandas as pd

# A kernel's accumulation matters only in far longer contexts than this.
_LONG_CONTEXT_TOKENS = 4096


def show_statistics(result: Experiment, assessments: list[Assessment], margins: Margins) -> None:
    """The headline above has given the verdicts, so this has only their grounds."""
    blocks.bullets(quality_words.grounds(each, assessments[0]) for each in assessments[1:])
    _table(quality_tables.verdict_table(assessments).drop(columns=["Verdict", "Origin"]))
    st.caption(plain(quality_tables.statistics_key(margins)))
    if len(decoded := quality_tables.decoded_table(assessments)):
        st.markdown("**What each server wrote by itself, scored under the baseline**")
        _table(decoded)
        st.caption(
            "The longest prompts are sent again, to test the prefix cache and lone requests."
        )
    if len(astray := quality_tables.astray_table(assessments)):
        st.markdown("**Replies that turned implausible**")
        st.dataframe(astray, hide_index=True)
    st.caption(plain(result.scope(assessments[-1].run)))
    if reasons := quality_tables.reasons(assessments):
        with st.expander("Each check against its margin"):
            blocks.bullets(reasons)
    (title, scale), *others = quality_charts.statistics_charts(result, assessments, margins).items()
    st.markdown(f"**{plain(title)}**")
    st.plotly_chart(scale, key=title)
    st.caption(
        "Published figures are from other models and other text, so they give only the order of "
        "magnitude. Point at one for its model and source."
    )
    _chart_grid(dict(others))


def _table(rows: "pd.DataFrame") -> None:
    """Its cells wrap, where a data grid would be cut off in a narrow window."""
    blocks.table(
        [
            {str(k): " ".join(str(v).split()) for k, v in row.items()}
            for row in rows.to_dict("records")
        ]
    )


def show_tasks(result: Experiment, assessments: list[Assessment]) -> None:
    tasks = quality_tables.plain_task_table(assessments)
    if tasks.empty:
        st.info(
            "No prompt here has a checked answer. On Run, choose the arithmetic, code, tools or "
            "needles set, or upload a file with an `expected` column."
        )
    else:
        _table(tasks)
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
    if (
        longest := result.scores_of(assessments[0].run)["context_tokens"].max()
    ) < _LONG_CONTEXT_TOKENS:
        st.caption(
            f"These prompts reach {longest:,} tokens. If yours are far longer, test that too, with "
            "the needles or the agent set."
        )
        return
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
