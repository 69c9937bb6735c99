"""What serving costs, from a GPU's price and a predicted or measured speed."""

import bisect
import math
from dataclasses import dataclass, replace

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.memory.layers import cache_layers
from workbench.performance.predict.comparison import SpeedComparison, Timed
from workbench.performance.predict.refusal import refusal
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.speed import predict_speed, prefill_seconds

# Assumed, for a user to replace: PCIe 4.0 x16 for each GPU, and one NVMe drive for the server.
CPU_MEMORY_GB_S = 25.0
SSD_GB_S = 6.0


@dataclass(frozen=True)
class Pricing:
    gpu_per_hour: float
    busy_share: float = 1.0  # of the hours that are paid for

    def __post_init__(self) -> None:
        if not 0 <= self.gpu_per_hour < math.inf:
            raise InputError(f"The GPU price must be zero or more, not {self.gpu_per_hour}.")
        if not 0 < self.busy_share <= 1:
            raise InputError(
                f"The busy share must be above 0 and at most 1, not {self.busy_share}."
            )

    def per_million(self, tokens_per_s: float, gpus: int) -> float:
        return self.gpu_per_hour * gpus / (tokens_per_s * self.busy_share * 3600) * 1e6


@dataclass(frozen=True)
class ServingCost:
    """Dollars. The costs are None where vLLM would not start, or a request does not fit."""

    variant: str
    origin: Origin  # of the throughput; users are always predicted
    output_tokens_per_s: float | None
    per_million_output: float | None  # the whole bill, over the output tokens alone
    per_million_total: float | None  # the same bill, over input and output tokens
    users_per_server: int
    caveat_notes: tuple[Note, ...] = ()  # what is assumed in applying a stored timing here
    refusal: Note | None = None


def serving_costs(
    comparison: SpeedComparison,
    pricing: Pricing,
    min_tokens_per_s: float,
    measured: dict[str, Timed],
) -> list[ServingCost]:
    """A row of predicted figures for each variant, and another where it was measured."""
    if not min_tokens_per_s >= 0:
        raise InputError(f"min_tokens_per_s must be zero or more, not {min_tokens_per_s}.")
    load, costs = comparison.load, []
    for name, roofline in comparison.rooflines.items():
        gpus, speed = roofline.plan.setup.flags.gpu_count, comparison.speeds[name]
        refused = refusal(roofline.plan, load)
        users = 0 if refused else users_per_server(roofline, load, min_tokens_per_s)
        predicted = speed.output_tokens_per_s if speed.fits and not refused else None
        rates: list[tuple[Origin, float | None, tuple[Note, ...], Note | None]] = [
            ("predicted", predicted, (), refused)
        ]
        if timed := measured.get(name):
            rates.append((timed.origin, timed.output_tokens_per_s, timed.caveat_notes, None))
        for origin, rate, caveats, why in rates:
            output = rate and pricing.per_million(rate, gpus)
            total = output and output * load.output_len / load.total_len
            costs.append(ServingCost(name, origin, rate, output, total, users, caveats, why))
    return costs


def cost_note(costs: list[ServingCost], comparison: SpeedComparison) -> Note:
    """From figures of one origin: stored ones if two variants have them."""
    gpu, gpus = comparison.setup.gpu.name, comparison.setup.flags.gpu_count
    priced = [cost for cost in costs if cost.per_million_output is not None]
    stored = [cost for cost in priced if cost.origin != "predicted"]
    predicted = [cost for cost in priced if cost.origin == "predicted"]
    priced = stored if len(stored) > 1 else predicted or stored
    if not priced:
        if why := next((cost.refusal for cost in reversed(costs) if cost.refusal), None):
            return notes.warning("serving_cost.refused", gpu=gpu, gpus=gpus, why=why)
        return notes.warning(
            "serving_cost.nothing_fits",
            "One request does not fit under any variant. See what would fit on the Memory page.",
        )
    return notes.info(
        "serving_cost",
        gpu=gpu,
        gpus=gpus,
        baseline=comparison.baseline,
        prices=tuple((cost.variant, cost.per_million_output) for cost in priced),
        origins=tuple(dict.fromkeys(cost.origin for cost in priced)),
    )


def cost_caveats(costs: list[ServingCost], comparison: SpeedComparison) -> list[Note]:
    """Why a pair has no price, and what the prices assume."""
    baseline = comparison.baseline
    found = [
        notes.warning("pair_is_out", variant=each.variant, baseline=baseline, why=each.refusal)
        for each in costs
        if each.refusal
    ]
    if len({each.refusal for each in costs}) == 1:
        found = []  # the headline gives the one reason
    if comparison.load.request_rate:
        found.append(
            notes.info(
                "cost_at_rate",
                "At a fixed rate, every pair that keeps up makes the same tokens, so it costs the "
                "same. FP8 saves money by needing fewer GPUs: see kv-workbench size, or the Size "
                "page.",
            )
        )
    return [*found, *dict.fromkeys(note for each in costs for note in each.caveat_notes)]


def users_per_server(roofline: Roofline, load: Load, min_tokens_per_s: float = 0) -> int:
    """The most requests at once that the cache holds, and that each decode at least this fast."""
    plan = roofline.plan
    slots = plan.settings.max_num_seqs * plan.settings.pp
    most = min(int(plan.concurrency_at(load.total_len)), slots) * plan.settings.dp

    def too_slow(users: int) -> bool:
        speed = predict_speed(roofline, replace(load.with_clients(users), num_prompts=None))
        return speed.running_requests < users or 1000 / speed.tpot_ms < min_tokens_per_s

    # The usual answer, and each try is a simulation.
    if most and not too_slow(most):
        return most
    return bisect.bisect_left(range(1, most), True, key=too_slow)


@dataclass(frozen=True)
class Reload:
    """Bringing one prompt's cache back to the GPUs, against computing it again."""

    cache_gb: float  # on all GPUs together
    recompute_ms: float
    from_cpu_ms: float
    from_ssd_ms: float

    @property
    def break_even_gb_s(self) -> float:
        """Loading wins from a store that is faster than this."""
        return self.cache_gb / (self.recompute_ms / 1000)

    def note(self, variant: str) -> Note:
        return notes.info(
            "cache_reload",
            variant=variant,
            break_even_gb_s=self.break_even_gb_s,
            cache_gb=self.cache_gb,
            recompute_ms=self.recompute_ms,
            from_cpu_ms=self.from_cpu_ms,
            from_ssd_ms=self.from_ssd_ms,
        )


def reload_cost(
    roofline: Roofline, tokens: int, cpu_gb_s: float = CPU_MEMORY_GB_S, ssd_gb_s: float = SSD_GB_S
) -> Reload:
    if not (cpu_gb_s > 0 and ssd_gb_s > 0):
        raise InputError("The rates of CPU memory and of the SSD must be above 0 GB/s.")
    settings = roofline.plan.settings
    stages_gb = sum(cache.bytes_at(tokens) for cache in cache_layers(roofline.plan.setup)) / 1e9
    per_gpu_gb, cache_gb = stages_gb / settings.pp, stages_gb * settings.tp
    recompute_ms = 1000 * prefill_seconds(roofline, tokens)
    return Reload(cache_gb, recompute_ms, 1000 * per_gpu_gb / cpu_gb_s, 1000 * cache_gb / ssd_gb_s)
