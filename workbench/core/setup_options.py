"""What describes a set-up beside its model, its GPU and vLLM's flags."""

from dataclasses import dataclass

from workbench.core.fields import check_options, option
from workbench.core.flags import FlagOptions
from workbench.core.load import LoadOptions
from workbench.core.releases import Version


@dataclass(frozen=True)
class ForMemory:
    gpu_memory_gib: float | None = option(
        None, float, "The total that CUDA reports on each GPU. With it, the GPU may have any name."
    )
    vllm_version: str | Version | None = option(
        None, str, "The release. By default the installed one, else the newest known."
    )
    weights_gib: float | None = option(
        None, float, "The weights on each GPU, in place of the estimate."
    )
    measured_overhead: bool = option(
        False, bool, "Use the overhead of imported start-ups on this GPU and release."
    )


@dataclass(frozen=True)
class ForSpeed:
    own_timings: bool = option(
        True, bool, "Correct predictions by your stored timings on the card, if there are any."
    )
    bandwidth_gb_s: float | None = option(
        None,
        float,
        "The card's peak memory bandwidth, where the catalogue lacks it.",
        label="Memory bandwidth (GB/s)",
        span=(0.01, 1_000_000),
        empty="unknown",
    )
    bf16_tflops: float | None = option(
        None,
        float,
        "The card's dense peak, where the catalogue lacks it.",
        label="Dense BF16 (TFLOPS)",
        span=(0.01, 1_000_000),
        empty="unknown",
    )

    def __post_init__(self) -> None:
        check_options(self)


class PlanOptions(FlagOptions, total=False):
    """`ForMemory` and vLLM's flags, as keywords for a type checker."""

    gpu_memory_gib: float | None
    vllm_version: str | Version | None
    weights_gib: float | None
    measured_overhead: bool


class SpeedOptions(PlanOptions, LoadOptions, total=False):
    """The same, with `ForSpeed` and a load."""

    own_timings: bool
    bandwidth_gb_s: float | None
    bf16_tflops: float | None
