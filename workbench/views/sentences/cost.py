"""The sentences about what serving costs, and what caching saves."""

import math

from workbench.core.notes import Note
from workbench.core.words import Sentence, listed
from workbench.views.sentences.choices import called, cards

_MOST_DECIMALS = 10


def decimals_for(value: float, figures: int, least: int = 2) -> int:
    """The decimals that show this many significant figures of `value`."""
    if not 0 < abs(value) < math.inf:
        return least
    return min(max(least, figures - 1 - math.floor(math.log10(abs(value)))), _MOST_DECIMALS)


def price(dollars: float) -> str:
    """Of a million tokens, without the sign."""
    return f"{dollars:,.{decimals_for(dollars, 2, least=3)}f}"


def _serving(
    gpu: str,
    gpus: int,
    baseline: str,
    prices: tuple[tuple[str, float], ...],
    origins: tuple[str, ...],
) -> str:
    each = [f"${price(dollars)} with {called(variant, baseline)}" for variant, dollars in prices]
    # A name may have an "and" of its own, so commas alone part them.
    return (
        f"On {cards(gpus, gpu)}, a million output tokens cost {', '.join(each)} "
        f"({listed(origins)})."
    )


def _reload(
    variant: str,
    cache_gb: float,
    recompute_ms: float,
    from_cpu_ms: float,
    from_ssd_ms: float,
    break_even_gb_s: float,
) -> str:
    cpu, ssd = (
        f"{'beats' if ms < recompute_ms else 'loses to'} that ({ms:,.0f} ms)"
        for ms in (from_cpu_ms, from_ssd_ms)
    )
    return (
        f"With {called(variant, variant)}, computing this prompt again takes "
        f"{recompute_ms:,.0f} ms. Loading its "
        f"{cache_gb:,.{decimals_for(cache_gb, 2)}f} GB from CPU memory {cpu}, and from the SSD "
        f"{ssd}. Loading pays above {break_even_gb_s:,.1f} GB/s (predicted)."
    )


def _bill(cached_per_hour: float, uncached_per_hour: float, outcome: Note) -> str:
    # Cents would show a small bill, or a small saving on a large one, as no saving at all.
    decimals = max(
        decimals_for(min(cached_per_hour, uncached_per_hour), 3),
        decimals_for(uncached_per_hour - cached_per_hour, 2),
    )
    return (
        f"Input costs ${cached_per_hour:,.{decimals}f} an hour with caching and "
        f"${uncached_per_hour:,.{decimals}f} without. {outcome}"
    )


def _pays_from(requests_per_hour: float) -> str:
    decimals = decimals_for(requests_per_hour, 2)
    return f"It pays from {requests_per_hour:,.{decimals}f} uses of the prefix an hour."


_HITS = (
    "{hit_share:.0%} of the tokens in these {prompts:,} prompts would hit the prefix cache, "
    "in blocks of {block_size}."
)

SENTENCES: dict[str, Sentence] = {
    "serving_cost": _serving,
    "serving_cost.refused": lambda gpu, gpus, why: (
        f"No pair can be priced on {cards(gpus, gpu)}: {why}."
    ),
    "cache_reload": _reload,
    "caching_bill": _bill,
    "caching_pays.from_rate": _pays_from,
    "prefix_hits": _HITS,
    "prefix_hits.stranded": (
        f"{_HITS} Text that changes stands ahead of text that does not: move it to the end."
    ),
}
