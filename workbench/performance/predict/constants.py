"""The constants of the speed model that are fitted to published runs.

`kv-workbench refit speed` prints them again from data/evidence/speeds.toml.

The cost of an eager launch rests on one A100 host. One source shows about 5 ms for `request_s`.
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
    cache_share=0.96,
    ada_fp8_share=0.872,
    ampere_share=0.924,
    shared_memory_share=0.875,
    compute_share=0.658,
    power_limited_share=0.587,
    narrowing_gain=1.46,
    unified_flops_per_byte=305,
    expert_share=0.513,
    prefill_attention_share=0.592,
    routing_power=0.778,
    kernel_s=4.84e-06,
    eager_launch_s=5.2e-05,
    expert_kernels=4.29,
    mxfp4_layer_s=4.4e-05,
    sampling_s=5.21e-06,
    nvlink_latency_s=1.05e-05,
    pcie_latency_s=2.53e-05,
    request_s=0.0156,
    prompt_token_s=1.68e-06,
)

# Half of a range, as a natural logarithm, before `ranges.widening`.
WIDTHS = {
    "decode": 0.11,
    "ttft": 0.312,
    "throughput": 0.104,
    "ratio": 0.052,
    "tail_tpot": 0.199,
    "tail_ttft": 0.312,
}
