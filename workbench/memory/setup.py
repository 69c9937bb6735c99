"""What a plan is made for."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version

GIB = 2**30


@dataclass(frozen=True)
class Setup:
    model: Model
    gpu: Gpu
    flags: VllmFlags = field(default_factory=VllmFlags)
    version: Version = releases.NEWEST
    weights_gib: float | None = None  # on each GPU, in place of the estimate
    draft: Model | None = None  # the separate model that speculation names, where it is known
    overhead_shift_gib: float | None = None  # measured less predicted, from imported start-ups
    others_gib: float = 0  # held by other programs, on each GPU
    other_arguments: tuple[str, ...] = ()  # a deployment's, which its command keeps

    def __post_init__(self) -> None:
        if self.weights_gib is not None and not 0 < self.weights_gib < math.inf:
            raise InputError(f"The weights must be above 0 GiB, not {self.weights_gib}.")

    def with_flags(self, **changes: Any) -> "Setup":
        return replace(self, flags=replace(self.flags, **changes))
