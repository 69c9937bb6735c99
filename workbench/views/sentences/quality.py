"""The sentences about verdicts and diagnoses."""

from workbench.core.words import Sentence


def _cache_range(largest: float, saturated_share: float, underflow_share: float) -> str:
    return (
        f"The largest cached magnitude is {largest:.3g}. {_percent(saturated_share)} of the cache "
        f"saturates, and {_percent(underflow_share)} underflows to zero."
    )


def _cache_skip(
    helps: bool, skipped: int, layers: int, before_nats: float, after_nats: float, growth: float
) -> str:
    return (
        f"Skipping layers {'helps' if helps else 'does little'}: keeping the {skipped} most "
        f"sensitive of {layers} in 16 bits takes mean KL from {before_nats:.2g} to "
        f"{after_nats:.2g}, for {growth:.0%} more cache."
    )


def _own_categories(names: tuple[str, ...], tasks: tuple[str, ...]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:8])
    rest = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return (
        f"No task is named {shown}{rest}, so those prompts were scored as text: the output must "
        f"contain the expected words. The tasks are {', '.join(tasks)}."
    )


def _percent(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.1 else f"{share:.0%}"


SENTENCES: dict[str, Sentence] = {
    # A run's warnings.
    "own_categories": _own_categories,
    # A diagnosis's findings.
    "cache_range": _cache_range,
    "cache_skip": _cache_skip,
}
