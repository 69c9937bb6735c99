"""The cost of serving, of an API's prompt cache, and of a prefix that does not repeat."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.api.measurements import stored_points, timed_at
from workbench.api.memory import ModelReference
from workbench.api.speed import speed_setup
from workbench.catalog import Gpu
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt
from workbench.decision import prefix
from workbench.decision.api_caching import CachePrices, CachingBill, caching_bill
from workbench.decision.cost import Pricing, serving_costs
from workbench.performance.predict.comparison import compare_pairs


@dataclass(frozen=True)
class PricePresets:
    recorded: str  # the date
    source: str
    presets: dict[str, CachePrices]


def cost(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_per_hour: float,
    input_len: int,
    output_len: int,
    concurrency: int = 1,
    busy_share: float = 1.0,
    min_tokens_per_s: float = 0.0,
    **options: Any,
) -> pd.DataFrame:
    """Cost per million tokens and users per server, for each weights × cache pair."""
    load = Load(input_len, output_len, concurrency)
    comparison = compare_pairs(speed_setup(model, gpu, **options), load)
    measured = timed_at(comparison, stored_points())
    costs = serving_costs(comparison, Pricing(gpu_per_hour, busy_share), min_tokens_per_s, measured)
    return pd.DataFrame(map(asdict, costs))


@functools.cache
def price_presets() -> PricePresets:
    data = json.loads((DATA_DIR / "prices.json").read_text(encoding="utf-8"))
    presets = {name: CachePrices(**prices) for name, prices in data["presets"].items()}
    return PricePresets(data["recorded"], data["source"], presets)


def api_caching(
    preset: str, *, prefix_tokens: int, fresh_tokens: int, requests_per_hour: float, **prices: Any
) -> CachingBill:
    """An hour's input bill with and without prompt caching. `prices` override the preset's."""
    presets = price_presets().presets
    if preset not in presets:
        raise InputError(f"There is no preset {preset!r}. Choose one of: {', '.join(presets)}.")
    if unknown := sorted(prices.keys() - vars(presets[preset]).keys()):
        raise InputError(f"Unknown price {unknown[0]}. Use: {', '.join(vars(presets[preset]))}.")
    chosen = replace(presets[preset], **prices)
    return caching_bill(chosen, prefix_tokens, fresh_tokens, requests_per_hour)


def check_prefixes(
    prompts: str | Path | Sequence[str | Prompt], model: str | None = None, block_size: int = 16
) -> prefix.PrefixCheck:
    """The share of a prompt file or list that would hit a prefix cache, and what stops the rest.

    With `model`, its tokenizer and chat template count the tokens. Without, they are estimated.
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
        return prefix.check_prefixes(texts, tokens, block_size, f"the tokenizer of {model}")
    estimated = [prefix.estimated_tokens(text) for text in texts]
    return prefix.check_prefixes(texts, estimated, block_size, "an estimate of four bytes a token")
