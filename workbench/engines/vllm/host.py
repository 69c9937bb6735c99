"""The machine as one launch finds it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from workbench import catalog
from workbench.catalog import Gpu
from workbench.engines.vllm.toolchain import Toolchain, read_toolchain

# Less than this is the driver's own bookkeeping, or an idle display.
_SHARED_GIB = 0.25


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...] = ()
    # What other programs hold on each card. Empty where the driver does not say.
    others_gib: tuple[float, ...] = ()
    mig: bool = False
    # None where vLLM's environment cannot be looked into. It is then trusted.
    toolchain: Toolchain | None = None
    driver_fault: str | None = None

    @property
    def on_cpu(self) -> bool:
        """Whether vLLM is known to be a CPU build, or told to act as one."""
        tools = self.toolchain
        built = tools is not None and tools.has_vllm and tools.torch_device == "cpu"
        return built or os.environ.get("VLLM_TARGET_DEVICE") == "cpu"

    @property
    def gpu(self) -> Gpu | None:
        """The card that a server starts on."""
        return self.gpus[0] if self.gpus and not self.on_cpu else None

    @property
    def flashinfer_obstacle(self) -> str | None:
        return self.toolchain.flashinfer_obstacle(self.gpu) if self.toolchain and self.gpu else None

    def taken_gib(self, gpu_count: int = 1) -> float:
        """What others hold on the fullest of the cards that a server would use."""
        taken_gib = max(self.others_gib[:gpu_count], default=0)
        return taken_gib if taken_gib >= _SHARED_GIB else 0


def read_host(program: Sequence[str]) -> Host:
    states = catalog.gpu_states()
    return Host(
        gpus=tuple(catalog.detect_gpus()),
        others_gib=tuple(state.used_gib for state in states if state.used_gib is not None),
        mig=bool(states) and states[0].mig,
        toolchain=read_toolchain(program),
        driver_fault=catalog.driver_fault(),
    )
