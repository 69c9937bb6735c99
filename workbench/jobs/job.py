"""One job's folder: its request, its state and its log. Its id is its experiment's id."""

import dataclasses
import json
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from workbench.core.files import write_whole
from workbench.core.paths import home
from workbench.core.shown_log import shown_log

State = Literal["queued", "running", "done", "failed", "cancelled"]
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def jobs_dir() -> Path:
    return home() / "jobs"


@dataclass
class Job:
    job_id: str
    kind: str
    title: str
    submitted_at: float
    # Only a worker with the submitter's environment may run it; see `queue.environment_tag`.
    environment: str
    keep_warm: bool = True
    state: State = "queued"
    phase: str = ""
    detail: str = ""
    done_share: float = 0.0
    remaining_s: float | None = None
    error: str | None = None
    bad_input: bool = False
    workers_lost: int = 0
    # The prompt, set or file. Jobs on one model and its variants share a title.
    workload: str = ""

    def __post_init__(self) -> None:
        # An earlier release may have written it.
        self.error = self.error and shown_log(self.error)

    @property
    def label(self) -> str:
        """What tells it from other jobs."""
        when = f"{datetime.fromtimestamp(self.submitted_at, UTC):%b %d %H:%M:%S} UTC"
        return " · ".join(filter(None, [self.workload, self.title, when]))

    @property
    def folder(self) -> Path:
        return jobs_dir() / self.job_id

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def kept_folder(self) -> Path:
        return self.folder / "kept"

    @property
    def has_kept_work(self) -> bool:
        return any(any(self.kept_folder.glob(name)) for name in ("*/*.npz", "trials.json"))

    @property
    def resumable(self) -> bool:
        """Timings are not: their variants take turns, so that a drift favours none of them."""
        return self.state in ("failed", "cancelled") and self.kind in ("quality", "diagnosis")

    @property
    def cancel_requested(self) -> bool:
        return (self.folder / "cancel").exists()

    @property
    def status_line(self) -> str:
        if self.state != "running":
            return {"queued": "Waiting for the device"}.get(self.state, self.state.capitalize())
        line = f"{self.phase.capitalize()}: {self.detail}" if self.phase else "Starting"
        if self.remaining_s is None or self.phase in ("download", "load"):
            return line
        seconds = self.remaining_s
        left = f"{seconds / 60:.0f} min" if seconds >= 100 else f"{max(seconds, 1):.0f} s"
        return f"{line}, about {left} left"

    def log_tail(self, size_bytes: int = 20_000) -> str:
        try:
            with (self.folder / "log.txt").open("rb") as log:
                if log.seek(max(0, log.seek(0, os.SEEK_END) - size_bytes)):
                    log.readline()  # whose values may have lost their names
                text = shown_log(_COLOUR.sub("", log.read().decode(errors="replace")))
        except FileNotFoundError:
            return ""
        # Of a progress bar that redraws its line, keep the last state.
        return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))

    def save(self) -> None:
        write_whole(self.folder / "state.json", json.dumps(dataclasses.asdict(self)))

    def end(self, state: State, error: str | None = None) -> None:
        self.state, self.error = state, error and shown_log(error)
        self.save()


def read_jobs() -> list[Job]:
    """Oldest first."""
    jobs = []
    for path in jobs_dir().glob("*/state.json"):
        try:
            jobs.append(Job(**json.loads(path.read_text(encoding="utf-8"))))
        except (OSError, ValueError, TypeError):
            # Just removed, or cut short by a power failure. Its results are in the store.
            continue
    return sorted(jobs, key=lambda job: job.submitted_at)
