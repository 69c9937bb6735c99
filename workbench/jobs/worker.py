"""The worker process. It runs jobs in turn, and stays for as long as it keeps an engine warm."""

import contextlib
import gc
import json
import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from workbench.core.environment import idle_s
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.files import write_whole
from workbench.core.shown_log import LogFilter
from workbench.engines.vllm.process import GuardedProcess
from workbench.engines.warm.pool import EnginePool
from workbench.jobs import queue
from workbench.jobs.job import Job, jobs_dir, read_jobs
from workbench.jobs.kinds import run_experiment, spec_from
from workbench.jobs.reporting import JobProgress
from workbench.quality.measure.kept import Kept

_POLL_S = 0.1
# How long work gets to notice a cancel by itself. A download or a long kernel never would.
_CANCEL_GRACE_S = 3


class Worker:
    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.pool = EnginePool()
        # Held while anything of ours is on the device. The system frees it if we die.
        self.device = FileLock(jobs_dir() / "device.lock")

    def serve(self) -> None:
        idle_until = time.monotonic()
        while jobs_dir().exists():
            with queue.locked():
                waiting = [job for job in queue.repaired_jobs() if job.state == "queued"]
                ours = [job for job in waiting if job.environment == self.tag]
                starts = bool(ours) and ours[0] is waiting[0] and self._take_device()
                if starts:
                    ours[0].state = "running"
                    ours[0].save()
                elif not ours and not self.pool.warm():
                    self._sign_off()
                    return
            if starts:
                self._run(ours[0])
                idle_until = time.monotonic() + idle_s()
                continue
            released = queue.worker_file(self.tag, "release")
            if waiting or released.exists() or time.monotonic() > idle_until:
                released.unlink(missing_ok=True)
                self._unload()
                self.device.release(force=True)
            time.sleep(_POLL_S)

    def _take_device(self) -> bool:
        with contextlib.suppress(Timeout):
            self.device.acquire(blocking=False)
        return self.device.is_locked

    def _run(self, job: Job) -> None:
        problem: Exception | None = None
        with _output_to(job.folder / "log.txt"):
            try:
                spec = spec_from(json.loads((job.folder / "spec.json").read_text("utf-8")))
                progress = JobProgress(job, spec.timeout_s)
                with self._stopped_if_deaf(progress):
                    run_experiment(job.job_id, spec, self.pool, progress, Kept(job.kept_folder))
            except WorkbenchError as expected:
                # Without its traceback, which would keep the model in memory.
                kind = InputError if isinstance(expected, InputError) else WorkbenchError
                problem = kind(str(expected))
            except Exception as unexpected:
                print(traceback.format_exc(), file=sys.stderr)
                cause = f"{type(unexpected).__name__}: {unexpected}".strip().partition("\n")[0]
                problem = WorkbenchError(f"{cause} (the job's log has the details)")
            if problem or not job.keep_warm:
                self.pool.release()
        self._publish_warm()
        _finish(job, problem)

    @contextlib.contextmanager
    def _stopped_if_deaf(self, progress: JobProgress) -> Iterator[None]:
        """End this process if the work does not heed a cancel. Servers end with their owner."""
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(_POLL_S):
                reason = progress.reason_to_stop()
                if reason and not finished.wait(_CANCEL_GRACE_S):
                    try:
                        self._end_now(progress.job, reason)
                    finally:
                        os._exit(0)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _end_now(self, job: Job, reason: Exception) -> None:
        GuardedProcess.stop_all()
        with queue.locked():
            _finish(job, reason)
            self._sign_off()
            if any(each.active and each.environment == self.tag for each in read_jobs()):
                queue.ensure_worker(self.tag)

    def _unload(self) -> None:
        if self.pool.warm():
            self.pool.release()
            self._publish_warm()

    def _publish_warm(self) -> None:
        write_whole(queue.worker_file(self.tag, "warm"), json.dumps(self.pool.warm()))

    def _sign_off(self) -> None:
        for suffix in ("pid", "warm", "release"):
            queue.worker_file(self.tag, suffix).unlink(missing_ok=True)


def _finish(job: Job, problem: Exception | None) -> None:
    if problem is None:
        # The store has the request now, and deleting the experiment should leave no prompts here.
        (job.folder / "spec.json").unlink()
        shutil.rmtree(job.kept_folder, ignore_errors=True)
        job.done_share = 1.0
        job.end("done")
    else:
        job.bad_input = isinstance(problem, InputError)
        job.end(
            "cancelled" if job.cancel_requested else "failed", _ERRORS.filter.shown(str(problem))
        )


class _FilteredErrors:
    """Standard error, to which a server's command and log are echoed, through the allow-list."""

    def __init__(self) -> None:
        self.filter, self._stream = LogFilter(), sys.stderr
        self._unfinished, self._lock = "", threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            # Whole lines only, so that no value is parted from its name. A bar ends its own in \r.
            waiting = self._unfinished + text
            end = max(waiting.rfind("\n"), waiting.rfind("\r")) + 1
            self._unfinished = waiting[end:]
            self._stream.write(self.filter.shown(waiting[:end]) if end else "")
        return len(text)

    def end_line(self) -> None:
        self.write("\n" if self._unfinished else "")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_ERRORS = _FilteredErrors()


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """By file descriptor, so that the log also gets what compiled code prints."""
    before = os.dup(2)
    with path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    _ERRORS.filter = LogFilter()
    try:
        yield
    finally:
        _ERRORS.end_line()
        os.dup2(before, 1)
        os.dup2(before, 2)
        os.close(before)


if __name__ == "__main__":
    # Importing torch makes millions of objects that last, and collecting among them takes a second.
    gc.set_threshold(200_000)
    sys.stderr = _ERRORS
    Worker(sys.argv[1]).serve()
    # Without waiting for threads that a cancelled job left blocked on a remote server.
    os._exit(0)
