"""The constants of the speed model that are fitted to published runs.

`kv-workbench refit speed` prints them again from data/evidence/speeds.toml.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The defaults are where the fit starts, and where it stays if the evidence is silent."""

    # Shares of the peak bandwidth.
    weights_share: float = 0.93
    cache_share: float = 0.965
    ada_fp8_share: float = 0.87  # of `weights_share`, for FP8 matmuls on Ada
    shared_memory_share: float = 0.85  # unified LPDDR, and assumed for ROCm's kernels
    # Shares of the dense peak. The best measured matmuls reach 0.71 to 0.87 on A100, H100 and
    # B200 (stas00/ml-engineering). Passively cooled cards are held back by their power limit.
    compute_share: float = 0.72
    power_limited_share: float = 0.46
    # Shares of the dense matmuls' rate.
    expert_share: float = 0.5
    prefill_attention_share: float = 0.6
    # What a kernel costs beyond its bytes, inside a CUDA graph and when Python launches it.
    kernel_s: float = 5e-6
    eager_launch_s: float = 31e-6
    sampling_s: float = 5e-6  # for each request in a step
    # One all-reduce.
    nvlink_latency_s: float = 10e-6
    pcie_latency_s: float = 30e-6
    # HTTP, tokenizing and queueing, before the scheduler sees a request.
    request_s: float = 18e-3
    prompt_token_s: float = 1.7e-6


FITTED = Constants()
