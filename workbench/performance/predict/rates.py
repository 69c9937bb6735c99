"""The rates that a GPU sustains, as opposed to those on its data sheet."""

import re
from dataclasses import dataclass

from workbench.catalog import Format, Gpu
from workbench.core.errors import InputError
from workbench.performance.predict.constants import FITTED, Constants

# GDDR has no spare chips for error correction. A card that turns it on gives up one byte in 16,
# which shows in its capacity (23,034 of 24,576 MiB on an L4) and costs as much bandwidth.
_INLINE_ECC_SHARE = 15 / 16
# GeForce cards' stated rates are capped well below their power limit.
_GEFORCE_COMPUTE_SHARE = 0.9
# Assumed where the rate is unknown. Catalogue cards sustain 70 to 210 operations a byte.
_ASSUMED_FLOPS_PER_BYTE = 150

# A GeForce card usually sits beside a desktop CPU. From the RTX 5090 in data/published_speed.json.
_DESKTOP_LAUNCH_S = 31e-6

# Assumed bandwidth of one all-reduce.
_NVLINK_BYTES_PER_S = 250e9
_PCIE_BYTES_PER_S = 15e9


@dataclass(frozen=True)
class Rates:
    gpu: Gpu
    bytes_per_s: float
    bf16_flops_per_s: float
    link_latency_s: float
    link_bytes_per_s: float
    launch_s: float  # of one kernel, from Python
    constants: Constants = FITTED

    def weight_bytes_per_s(self, weights: Format) -> float:
        on_ada = weights.activation_bits == 8 and self.gpu.compute_capability == 8.9
        share = self.constants.ada_fp8_share if on_ada else 1
        return self.bytes_per_s * self.constants.weights_share * share

    def flops_per_s(self, weights: Format) -> float:
        """Narrow weights multiply faster only where the card computes in their width."""
        gpu, speedup = self.gpu, 1.0
        if weights.activation_bits == 4 and (gpu.compute_capability or 0) >= 10:
            speedup = self.constants.narrowing_gain**2
        elif weights.activation_bits == 8 and (gpu.has_fp8 or weights.name == "int8"):
            speedup = self.constants.narrowing_gain
        return self.bf16_flops_per_s * speedup


def sustained_rates(gpu: Gpu, constants: Constants = FITTED) -> Rates:
    if not gpu.bandwidth_gb_s:
        raise InputError(
            f"The memory bandwidth of {gpu.name} is unknown, and speed depends on it. "
            "Give it with --bandwidth-gb-s, or choose a catalogue card."
        )
    bytes_per_s, compute_share = gpu.bandwidth_gb_s * 1e9, constants.compute_share
    is_geforce = bool(re.match(r"RTX \d0[5-9]0", gpu.name))
    if gpu.unified_memory or gpu.vendor != "nvidia":
        bytes_per_s *= constants.shared_memory_share
    elif re.fullmatch(r"L\d+S?|A10G?|A40|Tesla T4", gpu.name):
        bytes_per_s *= _INLINE_ECC_SHARE
        compute_share = constants.power_limited_share
    elif is_geforce:
        compute_share = _GEFORCE_COMPUTE_SHARE
    elif "Max-Q" in gpu.name:
        compute_share = constants.power_limited_share
    if not is_geforce and gpu.vendor == "nvidia" and (gpu.compute_capability or 9) < 8.9:
        bytes_per_s *= constants.ampere_share
    per_byte = constants.unified_flops_per_byte if gpu.unified_memory else _ASSUMED_FLOPS_PER_BYTE
    flops_per_s = bytes_per_s * per_byte
    if gpu.bf16_tflops:
        flops_per_s = gpu.bf16_tflops * 1e12 * compute_share
    latency_s = constants.nvlink_latency_s if gpu.nvlink else constants.pcie_latency_s
    link_bytes_per_s = _NVLINK_BYTES_PER_S if gpu.nvlink else _PCIE_BYTES_PER_S
    launch_s = _DESKTOP_LAUNCH_S if is_geforce else constants.eager_launch_s
    return Rates(gpu, bytes_per_s, flops_per_s, latency_s, link_bytes_per_s, launch_s, constants)
