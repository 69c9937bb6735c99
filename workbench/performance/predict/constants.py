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
    ampere_share: float = 0.95  # of the bandwidth of later cards, on data-centre Ampere and before
    shared_memory_share: float = 0.85  # unified LPDDR, and assumed for ROCm's kernels
    # Shares of the dense peak. The best measured matmuls reach 0.71 to 0.87 on A100, H100 and
    # B200 (stas00/ml-engineering). Passively cooled cards are held back by their power limit.
    compute_share: float = 0.72
    power_limited_share: float = 0.46
    narrowing_gain: float = 1.8  # each halving of a matmul's width; the data sheets say 2
    # Where unified memory's dense rate is unknown: operations for each byte of bandwidth.
    unified_flops_per_byte: float = 300
    # Shares of the dense matmuls' rate.
    expert_share: float = 0.5
    prefill_attention_share: float = 0.6
    # Tokens favour some experts, so n tokens reach as many as n to this power would at random.
    routing_power: float = 0.9
    # What a kernel costs beyond its bytes, inside a CUDA graph and when Python launches it.
    kernel_s: float = 5e-6
    eager_launch_s: float = 45e-6  # on a server's CPU
    expert_kernels: float = 5  # the router, top-k, two to sort tokens, and the weighted sum
    mxfp4_layer_s: float = 50e-6  # the least that a layer's MXFP4 experts take on one GPU
    sampling_s: float = 5e-6  # for each request in a step
    # One all-reduce.
    nvlink_latency_s: float = 10e-6
    pcie_latency_s: float = 30e-6
    # HTTP, tokenizing and queueing, before the scheduler sees a request.
    request_s: float = 18e-3
    prompt_token_s: float = 1.7e-6


FITTED = Constants(
    weights_share=0.923,
    cache_share=0.959,
    ada_fp8_share=0.87,
    ampere_share=0.923,
    shared_memory_share=0.894,
    compute_share=0.665,
    power_limited_share=0.588,
    narrowing_gain=1.48,
    unified_flops_per_byte=296.0,
    expert_share=0.501,
    prefill_attention_share=0.583,
    routing_power=0.793,
    kernel_s=4.83e-06,
    eager_launch_s=5.23e-05,
    expert_kernels=4.19,
    mxfp4_layer_s=4.44e-05,
    sampling_s=5.26e-06,
    nvlink_latency_s=1.04e-05,
    pcie_latency_s=2.52e-05,
    request_s=0.0168,
    prompt_token_s=1.68e-06,
)

# Half of a range, as a natural logarithm, before `ranges.widening`.
WIDTHS = {
    "decode": 0.112,
    "ttft": 0.313,
    "throughput": 0.107,
    "tail_tpot": 0.194,
    "tail_ttft": 0.313,
}
