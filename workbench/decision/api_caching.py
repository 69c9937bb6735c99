"""What an API's prompt caching saves, and how often a prefix must be reused for it to pay."""

import math
from dataclasses import dataclass
from typing import SupportsFloat

from workbench.core.errors import InputError
from workbench.core.words import decimals_for

_MOST_REQUESTS_PER_HOUR = 1e9
_OPTIONAL_PRICES = ("write_per_million", "minimum_tokens", "expiry_minutes")


def _check_amount(name: str, value: object) -> None:
    if not (isinstance(value, SupportsFloat) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be a number, zero or more, not {value!r}.")


@dataclass(frozen=True)
class CachePrices:
    """Dollars for a million tokens."""

    input_per_million: float
    cached_per_million: float
    write_per_million: float | None = None  # None: a miss costs the plain input price
    storage_per_million_hour: float = 0.0
    minimum_tokens: int | None = None
    expiry_minutes: float | None = None  # after the last use; None: held until deleted

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or name not in _OPTIONAL_PRICES:
                _check_amount(name, value)

    def hit_rate(self, requests_per_hour: float) -> float:
        """The chance that the last request came before the expiry, when they arrive at random."""
        if self.expiry_minutes is None:
            return 1.0
        return -math.expm1(-requests_per_hour * self.expiry_minutes / 60)

    def saving_per_million_hour(self, requests_per_hour: float) -> float:
        hit = self.hit_rate(requests_per_hour)
        miss = self.input_per_million if self.write_per_million is None else self.write_per_million
        gain = hit * (self.input_per_million - self.cached_per_million)
        premium = (1 - hit) * (miss - self.input_per_million)
        # A cache is alive for the same share of the time as a request finds it so.
        return requests_per_hour * (gain - premium) - hit * self.storage_per_million_hour

    @property
    def break_even_requests_per_hour(self) -> float | None:
        """Caching pays above this rate of reuse. None when it never does."""
        low, high = 0.0, _MOST_REQUESTS_PER_HOUR
        if self.saving_per_million_hour(high) <= 0:
            return None
        for _ in range(60):
            middle = (low + high) / 2
            pays = self.saving_per_million_hour(middle) > 0
            low, high = (low, middle) if pays else (middle, high)
        return round(high, 6)


@dataclass(frozen=True, repr=False)
class CachingBill:
    """The input side of an hour's bill. Output costs the same either way."""

    uncached_per_hour: float
    cached_per_hour: float
    hit_rate: float
    sentence: str

    def __repr__(self) -> str:
        return self.sentence


def caching_bill(
    prices: CachePrices, prefix_tokens: int, fresh_tokens: int, requests_per_hour: float
) -> CachingBill:
    """Each request is one shared prefix followed by fresh tokens."""
    _check_amount("prefix_tokens", prefix_tokens)
    _check_amount("fresh_tokens", fresh_tokens)
    _check_amount("requests_per_hour", requests_per_hour)
    uncached = requests_per_hour * (prefix_tokens + fresh_tokens) * prices.input_per_million / 1e6
    if prefix_tokens < (prices.minimum_tokens or 0):
        sentence = (
            f"Nothing is cached: the prefix has {prefix_tokens:,} tokens, "
            f"and caching starts at {prices.minimum_tokens:,.0f}."
        )
        return CachingBill(uncached, uncached, 0.0, sentence)
    cached = uncached - prefix_tokens * prices.saving_per_million_hour(requests_per_hour) / 1e6
    rate = prices.break_even_requests_per_hour
    outcome = "At these prices it never pays." if rate is None else "It pays from the first reuse."
    if rate:
        outcome = f"It pays from {rate:,.{decimals_for(rate, 2)}f} uses of the prefix an hour."
    # Cents would show a small bill, or a small saving on a large one, as no saving at all.
    decimals = max(decimals_for(min(cached, uncached), 3), decimals_for(uncached - cached, 2))
    sentence = (
        f"Input costs ${cached:,.{decimals}f} an hour with caching and "
        f"${uncached:,.{decimals}f} without. {outcome}"
    )
    return CachingBill(uncached, cached, prices.hit_rate(requests_per_hour), sentence)
