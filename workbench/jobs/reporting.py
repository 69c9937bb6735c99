"""A running job's progress, written to its folder."""

import sys
import time

from workbench.core.progress import Cancelled, Phase, Progress
from workbench.jobs.job import Job

_SAVE_EVERY_S = 0.25


class JobProgress(Progress):
    def __init__(self, job: Job, timeout_s: float | None) -> None:
        self.job = job
        self._timeout_s = timeout_s
        self._started = self._last_heard = time.monotonic()
        self._last_saved = 0.0
        self._total_units = self._done_units = self._working_s = 0.0

    def reason_to_stop(self) -> Cancelled | None:
        if self.job.cancel_requested:
            return Cancelled("Cancelled. What had finished is kept.")
        if self._timeout_s and time.monotonic() - self._started > self._timeout_s:
            return Cancelled(f"Stopped at the time limit of {self._timeout_s:g} s.")
        return None

    def expect(self, units: float) -> None:
        self._total_units += units

    def phase(self, phase: Phase, detail: str = "") -> None:
        self.advance()
        if (phase, detail) != (self.job.phase, self.job.detail):
            print(f"[{time.monotonic() - self._started:6.1f} s] {phase} {detail}", file=sys.stderr)
            self.job.phase, self.job.detail = phase, detail
            self.job.save()

    def advance(self, units: float = 0) -> None:
        now = time.monotonic()
        # A download or a start-up says nothing about the pace of the work that is left.
        if self.job.phase not in ("", "download", "load"):
            self._working_s += now - self._last_heard
        self._last_heard = now
        self._done_units += units
        if now - self._last_saved < _SAVE_EVERY_S:
            return
        self._last_saved = now
        if reason := self.reason_to_stop():
            raise reason
        if self._done_units and self._total_units:
            share = self.job.done_share = min(1.0, self._done_units / self._total_units)
            self.job.remaining_s = self._working_s * (1 - share) / share
            self.job.save()
