"""The background queue: what waits, runs or has ended, and the engines that are still loaded."""

import threading
from contextlib import suppress

from workbench import jobs, store
from workbench.engines.spec import EngineSpec
from workbench.jobs import Job, list_jobs, release, warm_engines

__all__ = [
    "EngineSpec",
    "Job",
    "cancel",
    "finished_runs",
    "list_jobs",
    "release",
    "requeue",
    "submit",
    "warm_engines",
]
# A page's two runs can overlap.
_SUBMITTING = threading.Lock()


def submit(spec: EngineSpec) -> Job:
    """Queue a request, without waiting for it.

    If the same one already waits or runs, as after a double click, that job is returned.
    """
    with _SUBMITTING:
        for job in jobs.list_jobs():
            if job.active and job.kind == spec.kind != "live" and not job.cancel_requested:
                with suppress(OSError):
                    if (job.folder / "spec.json").read_text("utf-8") == spec.model_dump_json():
                        return job
        return jobs.submit(spec)


def requeue(job_id: str) -> Job:
    """Queue a comparison that stopped early, to go on from its last prompt."""
    return jobs.resume(job_id)


def cancel(job_id: str) -> None:
    """Raises InputError where there is no such job."""
    jobs.cancel(jobs.find_job(job_id).job_id)


def finished_runs(job_id: str) -> tuple[str, ...]:
    """The ids of the runs that a job has stored so far. Its id is its experiment's."""
    return tuple(store.read("runs", ["run_id"], experiment_id=job_id)["run_id"])
