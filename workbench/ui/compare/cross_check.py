"""Format or kernel, on the Compare page."""

import streamlit as st

from workbench.api import jobs
from workbench.api.cross_check import cross_check_job, cross_check_spec, stored_cross_check
from workbench.api.experiment import Experiment
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.text import errors_shown, plain

_HELP = (
    "Replays these tokens in the torch engine on this machine, to see how much of the error the "
    "number format explains. It loads the model, and stops any vLLM servers that are kept warm."
)


def show_cross_check(result: Experiment) -> None:
    """Only what was measured has a kernel to blame."""
    if result.info["engine"] != "vllm" or not result.candidates:
        return
    experiment_id = result.experiment_id
    job = cross_check_job(experiment_id)
    if job and job.active:
        _follow(experiment_id)
        return
    with errors_shown():
        found = stored_cross_check(experiment_id)
        for note in found.notes if found else ():
            (st.warning if note.severity == "warning" else st.info)(plain(note.text))
        if job and job.state == "failed":
            st.error(plain(f"The cross-check failed: {job.error}"), icon=":material/error:")
        if (
            st.button(
                "Cross-check again" if found else "Cross-check: format or kernel?",
                help=READ_ONLY_HELP if read_only() else _HELP,
                disabled=read_only(),
            )
            and not read_only()
        ):
            jobs.submit(cross_check_spec(experiment_id))
            st.rerun()


@st.fragment(run_every=1)
def _follow(experiment_id: str) -> None:
    job = cross_check_job(experiment_id)
    if job is None or not job.active:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.progress(job.done_share, plain(f"Cross-check. {job.status_line}"))
        st.button("Cancel", on_click=jobs.cancel, args=[job.job_id], disabled=read_only())
