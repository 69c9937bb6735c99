"""The job queue on a page: progress, the live log, Cancel and Release."""

import streamlit as st

from workbench.api import jobs
from workbench.api.jobs import EngineSpec, Job
from workbench.core.environment import idle_s
from workbench.ui.common import state
from workbench.ui.common.access import read_only
from workbench.ui.common.text import errors_shown, plain


def launch(spec: EngineSpec) -> None:
    """Queue a job, and make it the one that the Run page follows."""
    state.put(job=jobs.submit(spec).job_id)


def followed_job() -> Job | None:
    """The job in the URL, or else the newest."""
    listed = [job for job in jobs.list_jobs() if job.kind != "live"]
    chosen = [job for job in listed if job.job_id == state.get("job")]
    return next(iter(chosen or listed), None)


def show_queue() -> None:
    """The jobs that wait or run. The page is drawn again whenever one of them ends."""
    active = {job.job_id for job in jobs.list_jobs() if job.active}

    @st.fragment(run_every=1 if active else None)
    def queue() -> None:
        with errors_shown():
            now = [job for job in reversed(jobs.list_jobs()) if job.active]
            if active - {job.job_id for job in now}:
                st.rerun()
            for job in now:
                _show_active(job)

    queue()


def show_ending(job: Job) -> None:
    """Why a job stopped early, with its log."""
    if job.state == "failed":
        st.error(plain(f"Failed: {job.title}\n{job.error}"), icon=":material/error:")
    elif job.state == "cancelled":
        st.info(plain(f"Cancelled: {job.title}\nWhat had finished is kept."))
    if job.resumable and st.button(
        "Resume",
        key=f"resume-{job.job_id}",
        icon=":material/resume:",
        help="Go on from the last finished prompt",
        disabled=read_only(),
    ):
        state.put(job=jobs.requeue(job.job_id).job_id)
        st.rerun()
    if job.state != "done" and (log := job.log_tail()):
        with st.expander("Log"):
            st.code(log, language=None, height=300)


def link_to_timings(job: Job) -> None:
    """A job that stopped early may still have finished some of its runs."""
    if jobs.finished_runs(job.job_id):
        target = {"speed_experiment": job.job_id}
        st.page_link("pages/speed.py", label="See it on Speed", query_params=target)


def show_warm_engines() -> None:
    shown_warm = bool(jobs.warm_engines())

    @st.fragment(run_every=2 if shown_warm else None)
    def warm_engines() -> None:
        if not (warm := jobs.warm_engines()):
            return
        with st.container(horizontal=True, vertical_alignment="center"):
            listed = ", ".join(dict.fromkeys(warm))
            st.caption(plain(f"Warm: {listed}. It unloads after {idle_s() / 60:.2g} idle minutes."))
            st.button(
                "Release", on_click=jobs.release, disabled=read_only(), help="Free the memory"
            )

    warm_engines()


def _show_active(job: Job) -> None:
    with st.container(border=True, key=f"job-{job.job_id}"):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(job.title, width="stretch")
            st.button(
                "Cancelling" if job.cancel_requested else "Cancel",
                key=f"cancel-{job.job_id}",
                on_click=jobs.cancel,
                args=[job.job_id],
                disabled=read_only() or job.cancel_requested,
            )
        st.progress(job.done_share, plain(job.status_line))
        if job.state == "running":
            with st.expander("Live log", key=f"log-{job.job_id}"):
                st.code("\n".join(job.log_tail().splitlines()[-20:]), language=None)
