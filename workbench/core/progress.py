"""How long work reports where it is, and learns that it should stop."""

from typing import Literal

from workbench.core.errors import WorkbenchError

Phase = Literal["download", "load", "calibrate", "generate", "replay", "measure"]


class Cancelled(WorkbenchError):
    """The user cancelled the job, or it ran out of time."""


class Progress:
    """Reports to nobody. In a job, every method raises `Cancelled` once the job should stop."""

    def expect(self, units: float) -> None:
        """Add to the work to be done. The time estimate treats all units as equally long."""

    def phase(self, phase: Phase, detail: str = "") -> None:
        """Say what is happening now."""

    def advance(self, units: float = 0) -> None:
        """Count finished work. Call it without units while waiting."""
