"""Bringing one prompt's cache back to the GPUs, against computing it again."""

from dataclasses import dataclass

from workbench.core.words import called, decimals_for
from workbench.memory.layers import cache_layers
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.speed import prefill_seconds

# Assumed, for a user to replace: PCIe 4.0 x16 for each GPU, and one NVMe drive for the server.
CPU_MEMORY_GB_S = 25.0
SSD_GB_S = 6.0


@dataclass(frozen=True)
class Reload:
    cache_gb: float  # on all GPUs together
    recompute_ms: float
    from_cpu_ms: float
    from_ssd_ms: float

    @property
    def break_even_gb_s(self) -> float:
        """Loading wins from a store that is faster than this."""
        return self.cache_gb / (self.recompute_ms / 1000)

    def sentence(self, variant: str) -> str:
        cpu, ssd = (
            f"{'beats' if ms < self.recompute_ms else 'loses to'} that ({ms:,.0f} ms)"
            for ms in (self.from_cpu_ms, self.from_ssd_ms)
        )
        return (
            f"With {called(variant, variant)}, computing this prompt again takes "
            f"{self.recompute_ms:,.0f} ms. Loading its "
            f"{self.cache_gb:,.{decimals_for(self.cache_gb, 2)}f} GB from CPU memory {cpu}, and "
            f"from the SSD {ssd}. Loading pays above {self.break_even_gb_s:,.1f} GB/s (predicted)."
        )


def reload_cost(roofline: Roofline, tokens: int, cpu_gb_s: float, ssd_gb_s: float) -> Reload:
    settings = roofline.plan.settings
    stages_gb = sum(cache.bytes_at(tokens) for cache in cache_layers(roofline.plan.setup)) / 1e9
    per_gpu_gb, cache_gb = stages_gb / settings.pp, stages_gb * settings.tp
    recompute_ms = 1000 * prefill_seconds(roofline, tokens)
    return Reload(cache_gb, recompute_ms, 1000 * per_gpu_gb / cpu_gb_s, 1000 * cache_gb / ssd_gb_s)
