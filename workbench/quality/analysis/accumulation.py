"""A numeric model of how an attention kernel sums over a long context. No kernel is run.

It assumes a tensor core that adds 32 products at a time to a short accumulator, and cuts off the
bits that do not fit. As the sum grows, so does what each addition loses. Two-level accumulation
moves the short sum into a float32 register every 128 tokens, so it never grows.
"""

import math

import numpy as np
import pandas as pd

ACCUMULATOR_BITS = 14
_PRODUCTS_AT_ONCE = 32
_PROMOTED_EVERY_TOKENS = 128


def accumulation_errors(
    longest_tokens: int = 131_072, bits: int = ACCUMULATOR_BITS
) -> pd.DataFrame:
    """The relative error of one output of diffuse attention, at each doubling of the context."""
    random = np.random.default_rng(0)
    weights = np.exp(random.normal(0, 1, longest_tokens))
    products = weights * random.normal(1, 1, longest_tokens)
    exact = short = inner = 0.0
    outer = np.float32(0)
    rows = []
    for step, part in enumerate(products.reshape(-1, _PRODUCTS_AT_ONCE).sum(1), start=1):
        tokens = step * _PRODUCTS_AT_ONCE
        exact += part
        short, inner = _cut(short + part, bits), _cut(inner + part, bits)
        if tokens % _PROMOTED_EVERY_TOKENS == 0:
            outer, inner = outer + np.float32(inner), 0.0
            if tokens.bit_count() == 1:
                rows.append((tokens, abs(short / exact - 1), abs(float(outer) / exact - 1)))
    return pd.DataFrame(rows, columns=["context_tokens", "one_level_error", "two_level_error"])


def _cut(number: float, bits: int) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.trunc(fraction * 2**bits), exponent - bits)
