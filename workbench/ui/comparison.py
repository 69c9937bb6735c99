"""A comparison on a page: its verdicts and its token view."""

from typing import Any

import streamlit as st

from workbench import store
from workbench.analysis.margins import Margins
from workbench.analysis.results import Assessment
from workbench.api.experiment import Experiment
from workbench.api.quality import experiment
from workbench.api.results import list_experiments
from workbench.paths import home
from workbench.ui import choices, state
from workbench.ui.text import plain
from workbench.views import quality_tables, token_view

_TERMS = {
    "Variant": "Weights/cache. The control is the baseline against itself: the noise floor.",
    "Mean KL (nats)": "How far the next-token distribution moves, on average. 0 is identical.",
    "Mean KL, at least (nats)": "vLLM returns the top logprobs only, which give a lower bound.",
    "p99 KL (nats)": "One token in a hundred moves further than this.",
    "Clear flips": "The top token changed, although the baseline clearly preferred it.",
    "Near-tie flips": "The top token changed where the baseline's top two were nearly level.",
    "Perplexity ratio": "Of the baseline's text, under the variant over under the baseline.",
    "Origin": "Measured comes from vLLM, and emulated from the torch engine.",
}
# A label, and the least value, the most and the step.
_MARGIN_INPUTS: dict[str, tuple[str, Any, Any, Any]] = {
    "kl_nats": ("Mean KL (nats)", 1e-12, 100.0, 0.001),
    "flip_share": ("Clear flips (share)", 1e-12, 1.0, 0.005),
    "near_tie_nats": ("Near tie (nats)", 0.0, 100.0, 0.05),
    "task_drop": ("Task drop (share)", 0.0, 1.0, 0.01),
    "confidence": ("Level of intervals", 0.5, 0.999, 0.01),
    "min_prompts": ("Fewest prompts to approve", 3, 10**6, 1),
}
_COMPONENT_SCRIPT = (
    token_view.SCRIPT
    + "\nexport default ({ parentElement, data }) => showTokens(parentElement, data);"
)


def pick_experiment() -> Experiment | None:
    """The one in the URL, or else the newest."""
    listed = list_experiments(include_demo=True).query("kind != 'speed'").to_dict("records")
    titles = {row["experiment_id"]: _experiment_title(row) for row in listed}
    if not titles:
        return None
    chosen = state.get("experiment")
    if chosen not in titles:
        if chosen:
            st.info(plain(f"There is no comparison {chosen[:40]}, so this is the newest."))
        chosen = next(iter(titles))
    binding = state.bound("experiment", chosen)

    def change() -> None:
        binding["on_change"]()
        state.put(run=None, prompt=None)  # They were another experiment's.

    st.selectbox("Experiment", titles, format_func=titles.get, **binding | {"on_change": change})
    state.put(experiment=chosen)
    return open_experiment(chosen)


def open_experiment(experiment_id: str) -> Experiment | None:
    """None while it has no finished run."""
    finished = tuple(store.read("runs", ["run_id"], experiment_id=experiment_id)["run_id"])
    return _opened(str(home()), experiment_id, finished) if finished else None


@st.cache_resource(max_entries=4, show_spinner="Opening the experiment")
def _opened(store_folder: str, experiment_id: str, finished_runs: tuple[str, ...]) -> Experiment:
    return experiment(experiment_id)


def margins_form(launched: Margins) -> Margins:
    """The margins in the URL, or else the experiment's own."""
    chosen = {}
    with st.expander("Margins"):
        st.caption("The verdicts on this page follow these. The stored ones do not change.")
        for name, (label, least, most, step) in _MARGIN_INPUTS.items():
            asked = state.number(f"margin_{name}", least, most)
            chosen[name] = type(step)(getattr(launched, name) if asked is None else asked)
            st.number_input(
                label,
                least,
                most,
                step=step,
                format="%d" if isinstance(step, int) else "%g",
                help=Margins.model_fields[name].description,
                **state.bound(f"margin_{name}", chosen[name]),
            )
    return Margins.checked(**chosen)


def show_verdicts(result: Experiment, assessments: list[Assessment]) -> None:
    st.subheader(plain(quality_tables.headline(assessments)), anchor=False)
    table = quality_tables.verdict_table(assessments)
    terms = {name: st.column_config.TextColumn(help=text) for name, text in _TERMS.items()}
    st.dataframe(table, hide_index=True, column_config=terms)
    reasons = [f"**{plain(a.label)}:** {plain(a.verdict.reason)}" for a in assessments[1:]]
    st.markdown("  \n".join(reasons))
    st.caption("  \n".join(map(plain, [result.scope(assessments[-1].run), *result.warnings])))


def show_tokens(result: Experiment, margins: Margins) -> None:
    runs = result.run_rows[1:] or result.run_rows
    variant_column, prompt_column = st.columns([1, 3])
    with variant_column:
        positions = {str(run["position"]): run for run in runs}
        run = positions[
            choices.select("Variant", "run", {key: r["variant"] for key, r in positions.items()})
        ]
    with prompt_column:
        ranked = result.prompts_by_divergence(run).to_dict("records")
        titles = {str(row["prompt_index"]): _prompt_title(row) for row in ranked}
        prompt_index = int(choices.select("Prompt, most divergent first", "prompt", titles))
    draw_tokens(token_view.build(result, [run], prompt_index, margins.near_tie_nats))


def draw_tokens(view: token_view.TokenView) -> None:
    component = st.components.v2.component("token_view", js=_COMPONENT_SCRIPT, css=token_view.STYLE)
    component(data=view.data)


def _experiment_title(row: dict[Any, Any]) -> str:
    name = row["name"] if isinstance(row["name"], str) else row["workload"]
    return f"{name} · {row['model'].rpartition('/')[2]} · {row['created_at']:%Y-%m-%d %H:%M:%S} UTC"


def _prompt_title(row: dict[Any, Any]) -> str:
    figures = f"mean KL {row['mean_kl_nats']:.2g}, worst {row['max_kl_nats']:.2g}"
    return f"{row['prompt_index'] + 1}. {' '.join(row['text'].split())[:70]} ({figures})"
