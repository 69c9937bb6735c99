"""The Compare page's section on tool calls that failed, and on every checked answer."""

import pandas as pd
import streamlit as st

from workbench.api.experiment import Experiment
from workbench.core.rows import records
from workbench.ui.common.text import plain
from workbench.views.quality.quality_tables import checked_answers
from workbench.views.quality.tool_failures import MARKS, failures_of

_MOST_IN_FULL = 3


def show_tool_failures(result: Experiment) -> None:
    failures = failures_of(result)
    if not failures.by_depth.empty:
        st.markdown(f"**{failures.headline}**")
        st.dataframe(failures.by_depth, hide_index=True)
    if not failures.calls.empty:
        st.caption(f"{MARKS} Calls that the baseline got right come first.")
        _show_in_full(failures.calls.head(_MOST_IN_FULL))
    if len(failures.calls) > _MOST_IN_FULL:
        with st.expander(f"All {len(failures.calls):,} failed calls"):
            st.dataframe(failures.calls, hide_index=True)
    if not (answers := checked_answers(result)).empty:
        with st.expander("Every checked answer, beside the one that was expected"):
            st.dataframe(answers, hide_index=True)


def _show_in_full(calls: pd.DataFrame) -> None:
    """A table's cells cut a call off, and close up the spaces that may be the whole difference."""
    for call in records(calls):
        place = f" ({call['In']})" if call["In"] else ""
        with st.container(border=True, gap="xsmall"):
            st.markdown(
                plain(
                    f"{call['Variant']}, prompt {call['Prompt']}, after "
                    f"{call['Context (tokens)']:,} tokens: {call['Fault']}{place}. "
                    f"The baseline got it {call['Baseline']}."
                )
            )
            sides = [side for side in ("Expected", "Written") if call[side]]
            for column, side in zip(st.columns(2), sides, strict=False):
                column.caption(side)
                column.code(call[side], language=None, wrap_lines=True)
