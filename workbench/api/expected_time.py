"""Telling whoever waits for a comparison how long it will take."""

import threading

from workbench import jobs
from workbench.api.launch import wait_for
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.runner import kept_expected_time
from workbench.quality.prompts.workload import OnNote
from workbench.quality.spec import QualitySpec

_LOOK_EVERY_S = 0.5


def run_announced(spec: QualitySpec, keep_warm: bool, on_note: OnNote | None) -> str:
    """Queue it and wait. The worker keeps an estimate for a long run, before its first prompt."""
    job, ended = jobs.submit(spec, keep_warm), threading.Event()

    def announce() -> None:
        while on_note and not ended.wait(_LOOK_EVERY_S):
            try:
                expected = kept_expected_time(Kept(job.kept_folder))
            except FileNotFoundError:
                return  # The job is done, and its folder just went.
            if expected:
                on_note(expected.text)
                return

    threading.Thread(target=announce, daemon=True).start()
    try:
        return wait_for(job)
    finally:
        ended.set()
