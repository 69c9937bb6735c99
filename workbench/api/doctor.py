"""Is this machine ready to launch vLLM?"""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench import catalog, jobs
from workbench.api.launch import model_source
from workbench.core.errors import InputError, WorkbenchError
from workbench.engines.vllm.doctor import Check, download_checks, machine_checks, vllm_check
from workbench.engines.vllm.host import read_host
from workbench.engines.vllm.launcher import launch_command

STATUS_WORDS = {True: "ok", False: "FAILED", None: "-"}


@dataclass(frozen=True, repr=False)
class Checkup:
    checks: list[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.ok is False]

    @property
    def summary(self) -> str:
        if count := len(self.failures):
            return f"{count} of {len(self.checks)} failed."
        return "Nothing failed."

    def to_dict(self) -> dict[str, Any]:
        return {"summary": self.summary, "checks": [vars(check) for check in self.checks]}

    def __repr__(self) -> str:
        lines = [f"{STATUS_WORDS[each.ok]:<7}{each.name:<16}{each}" for each in self.checks]
        return "\n".join([*lines, self.summary])


def doctor(model: str | Path | None = None) -> Checkup:
    """Check what vLLM needs on this machine. Nothing is installed or started.

    Args:
        model: A catalogue name, a Hugging Face id or a folder. With one, its memory, the room for
            its download and your access to it are checked too.

    Returns:
        Every check, with a remedy for each of its `failures`.
    """
    if model is not None and not str(model).strip():
        raise InputError("MODEL is empty.")
    source = model_source(model) if model else None
    known = None
    with contextlib.suppress(WorkbenchError):
        known = catalog.load_model(source) if source else None
    command = launch_command()
    host = read_host(command or [sys.executable])
    checks = map(_excused, machine_checks(host, known))
    return Checkup([vllm_check(command, host), *checks, *download_checks(source)])


def _excused(check: Check) -> Check:
    """Memory that our own engines hold is given back for the next launch."""
    if check.name != "gpu_memory" or check.ok is not False:
        return check
    if jobs.warm_engines() or any(job.state == "running" for job in jobs.list_jobs()):
        return Check(check.name, None, f"{check.detail} An engine of the workbench is loaded.")
    return check
