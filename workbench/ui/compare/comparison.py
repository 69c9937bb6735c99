"""A comparison on a page: its verdicts and its token view."""

import math
import time
from typing import Any

import streamlit as st

from workbench.api.experiment import Assessment, Experiment, Margins
from workbench.api.jobs import finished_runs, list_jobs
from workbench.api.quality import experiment
from workbench.api.results import list_experiments, listed_rows, title
from workbench.core.paths import home
from workbench.ui.common import choices, state
from workbench.ui.common.text import plain
from workbench.ui.compare.cross_check import show_cross_check
from workbench.views.quality import quality_words, token_view

_COMPONENT_SCRIPT = (
    token_view.SCRIPT
    + "\nexport default ({ parentElement, data }) => showTokens(parentElement, data);"
)


def pick_experiment() -> Experiment | None:
    """The one in the URL, or else the newest."""
    listed = listed_rows(list_experiments(include_demo=True))
    titles = {
        row["experiment_id"]: f"{title(row)}, {row['created_at']:%Y-%m-%d %H:%M:%S} UTC"
        for row in listed
        if row["kind"] != "speed"
    }
    if not titles:
        return None
    asked = state.get("experiment")
    chosen = asked if asked in titles else next(iter(titles))
    binding = state.bound("experiment", chosen, clears=("run", "prompt"))
    st.selectbox(
        "Experiment",
        titles,
        format_func=titles.__getitem__,
        label_visibility="collapsed",
        **binding,
    )
    if asked != chosen and any(job.job_id == asked and job.active for job in list_jobs()):
        # The choice stays, so that the run opens here once it has a result.
        st.info("Your run has no result yet, so this is an earlier one. Run shows its progress.")
        return open_experiment(chosen)
    if asked and all(row["experiment_id"] != asked for row in listed):
        st.info(plain(f"There is no comparison {asked[:40]}, so this is the newest."))
    state.put(experiment=chosen)
    return open_experiment(chosen)


def open_experiment(experiment_id: str) -> Experiment | None:
    """None while it has no finished run."""
    finished = finished_runs(experiment_id)
    return _opened(str(home()), experiment_id, finished) if finished else None


@st.cache_resource(max_entries=4, show_spinner="Opening the experiment")
def _opened(store_folder: str, experiment_id: str, finished: tuple[str, ...]) -> Experiment:
    return experiment(experiment_id)


def show_headline(result: Experiment, assessments: list[Assessment], margins: Margins) -> None:
    st.subheader(plain(quality_words.headline(assessments)), anchor=False)
    meaning = quality_words.drift_meaning(assessments, margins)
    if limits := [*meaning, *quality_words.caveats(assessments), *result.warnings]:
        st.caption(plain(" ".join(limits)))
    show_cross_check(result)


def show_tokens(result: Experiment, assessments: list[Assessment], margins: Margins) -> None:
    by_position = {str(each.run["position"]): each for each in assessments[1:] or assessments}
    variant_column, prompt_column, worst_column = st.columns([3, 6, 2], vertical_alignment="bottom")
    with variant_column:
        labels = {position: quality_words.title(each) for position, each in by_position.items()}
        chosen = by_position[choices.select("Variant", "run", labels)]
    ranked = result.prompts_by_divergence(chosen.run)
    with prompt_column:
        titles = {str(row["prompt_index"]): _prompt_title(row) for row in ranked.to_dict("records")}
        prompt_index = int(choices.select("Prompt, most changed first", "prompt", titles))
    worst_column.button(
        "Worst of all tokens",
        on_click=_go_to_worst,
        args=[result, by_position],
        help="The token that moved most, in any variant and any prompt.",
    )
    st.markdown(plain(quality_words.grounds(chosen, assessments[0])))
    view = token_view.build(result, [chosen.run], prompt_index, margins.near_tie_nats)
    draw_tokens(view, st.session_state.get("worst-token-asked"))


def _go_to_worst(result: Experiment, by_position: dict[str, Assessment]) -> None:
    """The view opens at its prompt's worst token."""
    rows = {
        position: result.prompts_by_divergence(each.run).nlargest(1, "max_kl_nats").iloc[0]
        for position, each in by_position.items()
    }
    worst = max(rows, key=lambda position: rows[position]["max_kl_nats"])
    state.put(run=worst, prompt=rows[worst]["prompt_index"])
    st.session_state["worst-token-asked"] = time.time()


def draw_tokens(view: token_view.TokenView, reveal: float | None = None) -> None:
    """Each new value of `reveal` scrolls to the worst token."""
    component = st.components.v2.component("token_view", js=_COMPONENT_SCRIPT, css=token_view.STYLE)
    component(data=view.data | {"reveal": reveal})


def _prompt_title(row: dict[Any, Any]) -> str:
    text = " ".join(row["text"].split())
    broken = " (logprobs missing)" * math.isinf(row["total_kl_nats"])
    return f"{row['prompt_index'] + 1}. {text[:72]}{'…' * (len(text) > 72)}{broken}"
