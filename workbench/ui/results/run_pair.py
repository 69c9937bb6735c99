"""Choosing any two runs, and showing them side by side."""

import pandas as pd
import streamlit as st

from workbench.api import results
from workbench.api.run_pairs import compare_runs
from workbench.core.rows import ListedExperiment, RunRow
from workbench.ui.common import choices, state
from workbench.ui.common.text import plain

_PROMPT_COLUMNS = {
    "prompt": "Prompt",
    "mean_kl_nats": "Mean KL, at least (nats)",
    "flips": "Flips",
    "compared_tokens": "Compared (tokens)",
    "first_divergence": "Texts split at (token)",
    "first_output": "First",
    "second_output": "Second",
}


def show_run_pair(listed: pd.DataFrame) -> None:
    titles = {run["run_id"]: _run_title(row, run) for row, run in results.listed_runs(listed)}
    if len(titles) < 2:
        st.info("It takes two runs. Launch an experiment on Run, or import one.")
        return
    left, right = st.columns(2)
    with left:
        first = choices.select("First run", "first", titles)
    with right:
        others = {run_id: title for run_id, title in titles.items() if run_id != first}
        second = choices.select("Second run", "second", others)
    # The defaults are the newest runs, which would change whenever another lands.
    state.put(first=first, second=second)
    pair = compare_runs(first, second)
    if pair.comparable:
        st.markdown(f"**{plain(pair.summary)}**")
        st.dataframe(pair.figures, hide_index=True)
    else:
        st.warning(plain(pair.summary), icon=":material/block:")
    for caution in pair.cautions:
        st.caption(plain(caution))
    if len(pair.differences):
        st.markdown("What differs")
        st.dataframe(pair.differences, hide_index=True)
    if len(pair.prompts):
        st.markdown("Shared prompts, the most divergent first")
        text = st.column_config.TextColumn(width="medium")
        widths = dict.fromkeys(("Prompt", "First", "Second"), text)
        # Positions are stored from 0, and pages count tokens from 1.
        split_at = pair.prompts["first_divergence"].astype("Int64") + 1
        shown = pair.prompts.assign(first_divergence=split_at).rename(columns=_PROMPT_COLUMNS)
        st.dataframe(shown, hide_index=True, column_config=widths, placeholder="")


def _run_title(row: ListedExperiment, run: RunRow) -> str:
    when, release = f"{row['created_at']:%Y-%m-%d %H:%M}", run["engine_version"]
    return " · ".join(
        [run["variant"], results.title(row), when, release or "unknown release", run["run_id"]]
    )
