"""The start-up logs that were imported, to correct or delete."""

import streamlit as st

from workbench.api import kept_startups
from workbench.api.memory import gpu_names
from workbench.core.options import offering
from workbench.ui.common import access, deletion, uploads
from workbench.ui.common.text import errors_shown, plain
from workbench.views.memory.startup import ListedStartup, startup_title

_MEMORY = "GPU memory (GiB)"
_OUTCOME = "startup_outcome"


def show_startups() -> None:
    if outcome := st.session_state.pop(_OUTCOME, None):
        st.success(plain(outcome))
    listed = {row["startup_id"]: row for row in kept_startups.listed_startups()}
    if not listed:
        st.info("No start-up log is stored. Paste one on the Memory page, or import one here.")
        return
    st.dataframe([_cells(row) for row in listed.values()], hide_index=True)
    titles = {key: f"{startup_title(row)}, {key}" for key, row in listed.items()}
    row = listed[st.selectbox("Start-up", titles, format_func=titles.__getitem__)]
    if row["failure"]:
        st.markdown(plain(f"It failed. {row['failure']} {row['remedy'] or ''}"))
    if row["doubt"]:
        st.warning(plain(row["doubt"]), icon=":material/warning:")
    if access.read_only():
        st.info(access.READ_ONLY_HELP)
        return
    _correct(row)
    effect = "It will bear on no later plan. To undo that, import its log again."
    if deletion.confirmed("start-up", row["startup_id"], titles[row["startup_id"]], effect):
        kept_startups.delete_startup(row["startup_id"])
        _done(f"Deleted: {startup_title(row)}.")


def _cells(row: ListedStartup) -> dict[str, str | float | None]:
    logged, predicted = row["overhead_gib"], row["predicted_overhead_gib"]
    return {
        "Model": row["model"],
        "GPU": row["gpu"],
        "vLLM": row["vllm_version"],
        "Remark": "check the GPU" if row["doubt"] else "failed" if row["failure"] else "",
        "Overhead (GiB)": None if logged is None else round(logged, 2),
        "Predicted (GiB)": None if predicted is None else round(predicted, 2),
        "From": row["name"],
    }


def _correct(row: ListedStartup) -> None:
    with st.form(f"correct-{row['startup_id']}"):
        st.markdown("Correct what it ran on. An empty field stays as it is.")
        cells = st.columns(4)
        gpu = cells[0].selectbox(
            uploads.LABELS["gpu"],
            gpu_names(),
            index=None,
            placeholder=row["gpu"] or "unknown",
            accept_new_options=True,
        )
        memory_gib = cells[1].number_input(
            _MEMORY, 0.1, 100_000.0, value=None, placeholder="from the catalogue"
        )
        model = cells[2].text_input(uploads.LABELS["model"], placeholder=row["model"])
        version = cells[3].text_input("vLLM version", placeholder=row["vllm_version"])
        if not st.form_submit_button("Correct it"):
            return
    with errors_shown(), offering({"gpu_memory_gib": f"the field “{_MEMORY}”"}):
        corrected = kept_startups.correct_startup(
            row["startup_id"],
            gpu=gpu,
            gpu_memory_gib=memory_gib,
            model=model.strip() or None,
            vllm_version=version.strip() or None,
        )
        _done(f"It is now: {startup_title(corrected)}.")


def _done(outcome: str) -> None:
    st.session_state[_OUTCOME] = outcome
    st.rerun()
