"""A tag's quality and speed over time."""

from collections.abc import Iterable

import pandas as pd
import streamlit as st

from workbench.api.trend import trend
from workbench.ui.common import choices
from workbench.views.trend import SPEED_FIGURES, trend_figure


def show_trend(listed: pd.DataFrame) -> None:
    if not (tags := _titles(tag for own in listed["tags"] for tag in own)):
        st.info(
            "No experiment has a tag yet. Launch `run` or `bench` with `--tag nightly`, or add a "
            "tag under Experiments, to follow its results here."
        )
        return
    with st.container(width=320):
        found = trend(choices.select("Tag", "trend_tag", tags))
    st.caption("A dotted line marks each change of release.")
    st.subheader("Quality", anchor=False)
    if found.quality:
        subject = choices.select("Prompts", "trend_prompts", _titles(found.quality))
        st.plotly_chart(trend_figure(found.quality[subject], "Drift (mean KL, nats)"))
        st.caption("How far each variant is from its baseline. Lower is better, and a cross fails.")
    else:
        st.markdown("No comparison of outputs has this tag.")
    st.subheader("Speed", anchor=False)
    if not found.speed:
        st.markdown("No timing has this tag.")
        return
    figures = found.speed[choices.select("Load", "trend_load", _titles(found.speed))]
    for column, (name, readings) in zip(st.columns(len(figures)), figures.items(), strict=True):
        column.plotly_chart(trend_figure(readings, SPEED_FIGURES[name]), key=f"trend-{name}")
    st.caption("Medians, with the range of their repeats. A cross had failed requests.")


def _titles(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}
