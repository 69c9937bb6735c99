"""The front page's button that runs the tests which would settle its answer."""

import streamlit as st

from workbench.api import jobs
from workbench.api.answer import Answer, Evaluation
from workbench.ui.common import asked
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.text import errors_shown, plain

_STARTED = "settling_jobs"


def button(found: Answer, viewed: Evaluation | None) -> None:
    if viewed and st.button(
        "Test and decide again",
        help="Runs the quality and speed tests on this machine. It says first how long they take.",
        disabled=any(job.active for job in _started()),
    ):
        _offer(found, viewed)


def progress() -> None:
    """While the tests run. When the last has ended, the page decides again."""
    started = _started()
    if any(job.active for job in started):
        _follow()
    elif st.session_state.pop(_STARTED, None):
        for job in started:
            if job.state == "failed":
                st.error(plain(f"The {job.kind} test failed. {job.error}"))
        if any(job.state == "done" for job in started):
            st.success("This decision now uses the tests that have finished.")


@st.dialog("Test and decide again", width="medium")
def _offer(found: Answer, viewed: Evaluation) -> None:
    # The engines' settings would slow the page's first drawing.
    from workbench.api.settling import settling

    with errors_shown():
        plan = settling(found, viewed)
        st.markdown(f"**{plain(plan.headline)}**")
        for step in plan.steps:
            st.markdown(plain(step.sentence))
            if not step.spec:
                st.caption("On a machine that can, run this, and import its file on Results:")
                st.code(step.check.commands, language="bash", wrap_lines=True)
        for caution in plan.cautions:
            st.warning(plain(caution))
        locked = READ_ONLY_HELP if read_only() else None
        pressed = plan.specs and st.button(
            "Start", type="primary", disabled=bool(locked), help=locked
        )
        if pressed and not locked:
            st.session_state[_STARTED] = [jobs.submit(spec).job_id for spec in plan.specs]
            st.rerun()


@st.fragment(run_every=1)
def _follow() -> None:
    if not (active := [job for job in _started() if job.active]):
        asked.evidence(fresh=True)
        st.rerun()
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        later = f". {len(active) - 1} more to come" * (len(active) > 1)
        words = f"Testing {active[0].kind}. {active[0].status_line}{later}"
        st.progress(active[0].done_share, plain(words))
        if st.button("Cancel"):
            for job in active:
                jobs.cancel(job.job_id)


def _started() -> list[jobs.Job]:
    """The oldest first."""
    ids = st.session_state.get(_STARTED)
    return [job for job in reversed(jobs.list_jobs()) if job.job_id in ids] if ids else []
