"""Submitting and watching jobs, and keeping a worker alive for them."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from filelock import FileLock

from workbench.core.environment import WORKER_TUNING
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.files import write_whole
from workbench.core.paths import home
from workbench.engines.vllm.arguments import check_no_secrets
from workbench.jobs.job import Job, jobs_dir, read_jobs

if TYPE_CHECKING:
    from workbench.engines.spec import EngineSpec

_FINISHED_JOBS_KEPT = 30
_MOST_WORKERS_LOST = 3
_ENGINE_VARIABLES = ("KV_WORKBENCH_", "VLLM_", "CUDA_", "HF_", "RAY_", "NCCL_")
_NOT_FOR_ENGINES = {"KV_WORKBENCH_HOME", "KV_WORKBENCH_READ_ONLY"}
# With less room than this, a worker cannot even record that it failed.
_FULL_DISK_BYTES = 2**20
_DISK_SIGNS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def environment_tag() -> str:
    """Tells environments apart, so that a job gets its submitter's API key and launch command.

    It is too short to reveal anything about a key.
    """
    names = {name for name in os.environ if name.startswith(_ENGINE_VARIABLES)} - _NOT_FOR_ENGINES
    values = [(name, os.environ[name]) for name in sorted(names)]
    return hashlib.sha256(repr((sys.prefix, values)).encode()).hexdigest()[:6]


@contextmanager
def locked() -> Iterator[None]:
    """Held briefly, while a job or a worker starts or ends."""
    try:
        jobs_dir().mkdir(parents=True, exist_ok=True)
        with FileLock(jobs_dir() / "queue.lock"):
            yield
    except OSError as problem:
        raise WorkbenchError(f"Cannot use the job queue in {jobs_dir()}: {problem}") from None


def submit(spec: "EngineSpec", keep_warm: bool = True) -> Job:
    check_no_secrets(spec.extra_args)
    job = Job(
        # Ids that sort by time let DuckDB skip the row groups of other experiments.
        job_id=f"{int(time.time()):08x}{secrets.token_hex(3)}",
        kind=spec.kind,
        title=spec.name or f"{spec.model}: {', '.join(spec.variants)}",
        submitted_at=time.time(),
        environment=environment_tag(),
        keep_warm=keep_warm,
        workload="timings" if spec.kind == "speed" else getattr(spec, "workload", None) or "",
    )
    with locked():
        finished = [each for each in repaired_jobs() if not each.active]
        for old in finished[:-_FINISHED_JOBS_KEPT]:
            shutil.rmtree(old.folder, ignore_errors=True)
        job.folder.mkdir()
        write_whole(job.folder / "spec.json", spec.model_dump_json())
        job.save()
        ensure_worker(job.environment)
    return job


def resume(job_id: str, keep_warm: bool = True) -> Job:
    """Queue a stopped job again, in this process's environment. Its finished prompts are kept."""
    find_job(job_id)
    with locked():
        [old] = [job for job in read_jobs() if job.job_id == job_id]
        if old.active:
            return old
        if not old.resumable:
            causes = {"speed": "timings are only fair when taken together, so launch them afresh"}
            cause = causes.get(old.kind, "it keeps no work, so launch it afresh")
            cause = "it is done" if old.state == "done" else cause
            raise InputError(f"Job {job_id} cannot be resumed: {cause}.")
        job = Job(job_id, old.kind, old.title, time.time(), environment_tag(), keep_warm)
        job.workload = old.workload
        (job.folder / "cancel").unlink(missing_ok=True)
        job.save()
        ensure_worker(job.environment)
    return job


def list_jobs() -> list[Job]:
    """Newest first."""
    if not jobs_dir().exists():
        return []
    with locked():
        return repaired_jobs()[::-1]


def find_job(job_id: str) -> Job:
    for job in list_jobs():
        if job.job_id == job_id:
            return job
    raise InputError(f"There is no job {job_id!r}.")


def cancel(job_id: str) -> None:
    with locked():
        for job in read_jobs():
            if job.job_id == job_id and job.state == "queued":
                job.end("cancelled")
            elif job.job_id == job_id and job.state == "running":
                (job.folder / "cancel").touch()


def forget(job_id: str) -> None:
    """Remove a finished job's request and log."""
    for job in list_jobs():
        if job.job_id == job_id and not job.active:
            shutil.rmtree(job.folder, ignore_errors=True)


def warm_engines() -> list[str]:
    """What the worker holds loaded now, in words."""
    return [name for tag in _worker_tags() if _alive(tag) for name in _read_warm(tag)]


def release() -> None:
    """Ask workers to unload and exit, once their jobs are done."""
    for tag in _worker_tags():
        worker_file(tag, "release").touch()


def worker_file(tag: str, suffix: str) -> Path:
    return jobs_dir() / f"worker-{tag}.{suffix}"


def repaired_jobs() -> list[Job]:
    """Every job, after failing or restarting those whose worker has died. Needs the lock."""
    jobs = read_jobs()
    for job in jobs:
        if not job.active or _alive(job.environment):
            continue
        job.workers_lost += 1
        restartable = job.environment == environment_tag() and job.workers_lost < _MOST_WORKERS_LOST
        if job.state == "queued" and restartable:
            job.save()
            ensure_worker(job.environment)
        elif job.state == "queued":
            log = jobs_dir() / "worker.log"
            job.end("failed", f"The worker died before this job began. {log} may say why.")
        else:
            job.end("failed", _cause_of_death(job))
    return jobs


def _cause_of_death(job: Job) -> str:
    full = shutil.disk_usage(job.folder).free < _FULL_DISK_BYTES
    if full or any(sign in job.log_tail() + _worker_log_tail() for sign in _DISK_SIGNS):
        cause = f"The worker process died because the disk of {home()} was full. Free some space."
    else:
        cause = "The worker process died. The system ends one that takes too much memory."
    return f"{cause} What it had finished is kept."


def _worker_log_tail() -> str:
    with suppress(OSError):
        return (jobs_dir() / "worker.log").read_text(errors="replace")[-2000:]
    return ""


def ensure_worker(tag: str) -> None:
    """Start a worker in this process's environment, unless it has one. Needs the lock."""
    if _alive(tag):
        return
    for suffix in ("release", "warm"):
        worker_file(tag, suffix).unlink(missing_ok=True)
    with (jobs_dir() / "worker.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "workbench.jobs.worker", tag],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**WORKER_TUNING, **os.environ, "KV_WORKBENCH_HOME": str(home())},
            start_new_session=True,
        )
    # Collects its exit status, so that it leaves no zombie.
    threading.Thread(target=process.wait, daemon=True).start()
    write_whole(worker_file(tag, "pid"), str(process.pid))


def _alive(tag: str) -> bool:
    try:
        process = psutil.Process(int(worker_file(tag, "pid").read_text()))
        # The command line tells a worker from a later process that was given the same id.
        return process.cmdline()[-1:] == [tag]
    except (OSError, ValueError, psutil.Error):
        return False


def _worker_tags() -> list[str]:
    return [path.stem.removeprefix("worker-") for path in jobs_dir().glob("worker-*.pid")]


def _read_warm(tag: str) -> list[str]:
    try:
        return list(json.loads(worker_file(tag, "warm").read_text()))
    except FileNotFoundError:
        return []
