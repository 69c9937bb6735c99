"""Background jobs: a queue of folders, and a worker process that outlives whoever started it."""

from workbench.jobs.job import Job
from workbench.jobs.queue import (
    cancel,
    find_job,
    forget,
    list_jobs,
    release,
    resume,
    submit,
    warm_engines,
)

__all__ = [
    "Job",
    "cancel",
    "find_job",
    "forget",
    "list_jobs",
    "release",
    "resume",
    "submit",
    "warm_engines",
]
