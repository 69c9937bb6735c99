"""The job queue on a page: progress, the live log, how each job ended, Cancel and Release."""

import streamlit as st

from workbench.api import jobs
from workbench.api.experiment import Experiment
from workbench.api.jobs import EngineSpec, Job
from workbench.core.environment import idle_s
from workbench.ui.common import state
from workbench.ui.common.access import read_only
from workbench.ui.common.style import reveal
from workbench.ui.common.text import errors_shown, plain
from workbench.ui.compare import comparison
from workbench.views.quality.quality_words import caveats, headline

_ENDINGS = {
    "done": ":green[:material/check_circle: Done]",
    "failed": ":red[:material/error: Failed]",
    "cancelled": ":gray[:material/cancel: Cancelled]",
}


def launch(spec: EngineSpec) -> None:
    """Queue a job, and make it the one that Run follows and Compare opens."""
    _follow(jobs.submit(spec))


def _follow(job: Job) -> None:
    state.put(job=job.job_id)
    if job.kind in ("quality", "diagnosis"):
        state.put(experiment=job.job_id, run=None, prompt=None)


def show_jobs() -> None:
    """The jobs that wait or run, the result of the one that is followed, and every other's end."""
    listed = jobs.list_jobs()
    ended = [job for job in listed if not job.active and job.kind != "live"]
    followed = _followed([job for job in listed if job.kind != "live"])
    with st.container(key="jobs"):
        _show_queue({job.job_id for job in listed if job.active})
        if followed and followed in ended:
            _show_result(followed)
    with st.container():
        # A page that is merely opened stays at its form.
        if followed and followed.job_id == state.get("job"):
            reveal("jobs", f"{followed.job_id}-{followed.submitted_at}-{followed.active}")
        _show_warm_engines()
    if others := [job for job in ended if job is not followed]:
        failed = sum(job.state == "failed" for job in others)
        st.markdown(f"**Earlier jobs:** {len(others)}, of which {failed or 'none'} failed.")
        with st.container(height=300 if len(others) > 4 else "content", border=True, gap="xsmall"):
            for job in others:
                _show_earlier(job)
    if followed and followed in ended and (result := _comparison(followed)):
        comparison.draw_tokens(result.token_view())


def _followed(listed: list[Job]) -> Job | None:
    """The job in the URL, or else the newest."""
    chosen = [job for job in listed if job.job_id == state.get("job")]
    return next(iter(chosen or listed), None)


def _comparison(job: Job) -> Experiment | None:
    return None if job.kind == "speed" else comparison.open_experiment(job.job_id)


def _show_queue(active: set[str]) -> None:
    """The page is drawn again whenever one of the `active` jobs ends."""

    @st.fragment(run_every=1 if active else None)
    def queue() -> None:
        with errors_shown():
            now = [job for job in reversed(jobs.list_jobs()) if job.active]
            if active - {job.job_id for job in now}:
                st.rerun()
            for job in now:
                _show_active(job)

    queue()


def _show_result(job: Job) -> None:
    """Under the job's own name, as the form above may by now be set to another model."""
    with st.container(border=True, key="job-result"):
        st.markdown(f"{_ENDINGS[job.state]} {plain(job.label)}")
        if job.state != "done":
            _show_stop(job)
        # A job that stopped early may still have finished some of its runs.
        if job.kind == "speed" and jobs.finished_runs(job.job_id):
            target = {"speed_experiment": job.job_id}
            st.page_link("pages/speed.py", label="See it on Speed", query_params=target)
        elif result := _comparison(job):
            assessments = result.assess()
            st.subheader(plain(headline(assessments)), anchor=False)
            about = f"This result is about {result.info['model']}."
            st.caption(plain(" ".join([about, *caveats(assessments)])))
            st.page_link(
                "pages/compare.py",
                label="Open in Compare",
                icon=":material/compare:",
                query_params={"experiment": job.job_id},
            )


def _show_stop(job: Job) -> None:
    """Why a job stopped early, with its log."""
    if job.state == "failed":
        st.error(plain(job.error or "It gave no reason."), icon=":material/error:")
    else:
        st.info("What had finished is kept.")
    if job.resumable and st.button(
        "Resume",
        key=f"resume-{job.job_id}",
        icon=":material/resume:",
        help="Go on from the last finished prompt",
        disabled=read_only(),
    ):
        _follow(jobs.requeue(job.job_id))
        st.rerun()
    if log := job.log_tail():
        with st.expander("Log"):
            st.code(log, language=None, height=300)


def _show_earlier(job: Job) -> None:
    cause = (job.error or "").partition("\n")[0]
    with st.container(horizontal=True, vertical_alignment="center"):
        words = plain("\n".join(filter(None, [job.label, cause])))
        st.markdown(f"{_ENDINGS[job.state]} {words}", width="stretch")
        st.button("Show", key=f"show-{job.job_id}", on_click=state.put, kwargs={"job": job.job_id})


def _show_warm_engines() -> None:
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
            st.text(job.label, width="stretch")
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
                st.code("\n".join(job.log_tail().rstrip().split("\n")[-20:]), language=None)
