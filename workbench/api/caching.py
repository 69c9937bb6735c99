"""What caching saves: an API's prompt cache, a reloaded cache, and a prefix that repeats."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt
from workbench.decision import prefix
from workbench.decision.api_caching import CachePrices as CachePrices
from workbench.decision.api_caching import CachingBill
from workbench.decision.api_caching import caching_bill as caching_bill
from workbench.decision.prefix import PrefixCheck as PrefixCheck
from workbench.decision.reloading import CPU_MEMORY_GB_S as CPU_MEMORY_GB_S
from workbench.decision.reloading import SSD_GB_S as SSD_GB_S
from workbench.decision.reloading import Reload, reload_cost
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import compare_pairs


class PriceOptions(TypedDict, total=False):
    """The fields of `CachePrices`. None is a value of its own, so these have no defaults."""

    input_per_million: float
    cached_per_million: float
    write_per_million: float | None
    storage_per_million_hour: float
    minimum_tokens: int | None
    expiry_minutes: float | None


def reloads(setup: Setup, tokens: int, cpu_gb_s: float, ssd_gb_s: float) -> dict[str, Reload]:
    """Loading one prompt's cache against computing it again, for each pair, the baseline first."""
    rooflines = compare_pairs(setup, Load(tokens, 1)).rooflines
    return {name: reload_cost(each, tokens, cpu_gb_s, ssd_gb_s) for name, each in rooflines.items()}


@functools.cache
def price_presets() -> dict[str, CachePrices]:
    """Examples to start from. They were checked against no price list."""
    data = json.loads((DATA_DIR / "prices.json").read_text(encoding="utf-8"))
    return {name: CachePrices(**prices) for name, prices in data["presets"].items()}


def api_caching(
    preset: str,
    *,
    prefix_tokens: int,
    fresh_tokens: int,
    requests_per_hour: float,
    **prices: Unpack[PriceOptions],
) -> CachingBill:
    """An hour's input bill with and without prompt caching.

    Args:
        preset: Unchecked example prices to start from, such as "GPT-5.6 Sol".
        prefix_tokens: Tokens that every request starts with.
        fresh_tokens: Tokens after them that are new in each request.
        requests_per_hour: Requests that share the prefix, arriving at random.
        **prices: In place of the preset's: `input_per_million`, `cached_per_million`,
            `write_per_million` (None: as input) and `storage_per_million_hour` in dollars,
            `minimum_tokens`, and `expiry_minutes` (None: held until deleted).

    Returns:
        Both bills in dollars, the share of requests that hit, and a sentence.

    Raises:
        InputError: The preset or a price's name is unknown, or a figure is below zero.
    """
    presets = price_presets()
    if preset not in presets:
        raise InputError(f"There is no preset {preset!r}. Choose one of: {', '.join(presets)}.")
    if unknown := sorted(prices.keys() - vars(presets[preset]).keys()):
        raise InputError(f"Unknown price {unknown[0]}. Use: {', '.join(vars(presets[preset]))}.")
    chosen = replace(presets[preset], **prices)
    return caching_bill(chosen, prefix_tokens, fresh_tokens, requests_per_hour)


def check_prefixes(
    prompts: str | Path | Sequence[str | Prompt], model: str | None = None, block_size: int = 16
) -> PrefixCheck:
    """The share of a prompt file or list that would hit a prefix cache, and what stops the rest.

    Args:
        prompts: A prompt file, or prompts in the order that they are sent.
        model: Its tokenizer and chat template count the tokens. Without it, they are estimated.
        block_size: Tokens in a cache block. Only whole blocks hit.

    Returns:
        Each prompt's tokens and hits, and the text that differs ahead of shared text.

    Raises:
        InputError: The file cannot be read, or there are fewer than two prompts.
    """
    from workbench.api.launch import model_source
    from workbench.api.prompts import read_prompts
    from workbench.quality.prompts.token_counter import tokenize

    given = read_prompts(prompts) if isinstance(prompts, str | Path) else prompts
    chats = [Prompt.from_text(each) if isinstance(each, str) else each for each in given]
    if len(chats) < 2:
        raise InputError("A prefix check needs at least two prompts.")
    if block_size < 1:
        raise InputError(f"The block size must be at least 1, not {block_size}.")
    texts = [prefix.prompt_text(chat) for chat in chats]
    if model:
        tokens = tokenize(model_source(model), chats)
        return prefix.check_prefixes(texts, tokens, block_size, model)
    estimated = [prefix.estimated_tokens(text) for text in texts]
    return prefix.check_prefixes(texts, estimated, block_size)
