"""The cost of serving, of an API's prompt cache, and of a prefix that does not repeat."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from workbench.api.load import make_load
from workbench.api.measurements import stored_points, timed_at
from workbench.api.memory import ModelReference
from workbench.api.speed import corrected, speed_setup
from workbench.catalog import Gpu
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.load import DEFAULT_ACCEPTANCE_RATE, Load
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt
from workbench.core.releases import Version
from workbench.decision import prefix
from workbench.decision.api_caching import CachePrices as CachePrices
from workbench.decision.api_caching import CachingBill
from workbench.decision.api_caching import caching_bill as caching_bill
from workbench.decision.cost import CPU_MEMORY_GB_S as CPU_MEMORY_GB_S
from workbench.decision.cost import SSD_GB_S as SSD_GB_S
from workbench.decision.cost import Pricing as Pricing
from workbench.decision.cost import (
    Reload,
    ServingCost,
    cost_caveats,
    cost_note,
    reload_cost,
    serving_costs,
)
from workbench.decision.prefix import PrefixCheck as PrefixCheck
from workbench.memory.setup import Setup
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import SpeedComparison, compare_pairs


@dataclass(frozen=True)
class PricePresets:
    recorded: str  # the date
    source: str
    presets: dict[str, CachePrices]


class PriceOptions(TypedDict, total=False):
    """The fields of `CachePrices`. None is a value of its own, so these have no defaults."""

    input_per_million: float
    cached_per_million: float
    write_per_million: float | None
    storage_per_million_hour: float
    minimum_tokens: int | None
    expiry_minutes: float | None


@dataclass(frozen=True)
class ServingPrices:
    costs: list[ServingCost]
    comparison: SpeedComparison

    @property
    def sentence(self) -> str:
        return cost_note(self.costs, self.comparison).text

    @property
    def caveats(self) -> list[str]:
        return [note.text for note in cost_caveats(self.costs, self.comparison)]

    @property
    def warnings(self) -> list[str]:
        served = dict.fromkeys(each.variant for each in self.costs if not each.refusal)
        return self.caveats + (self.comparison.advice(served) if served else [])

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(map(vars, self.costs))
        frame["caveats"] = [tuple(map(str, each)) for each in frame.pop("caveat_notes")]
        frame["problem"] = [each.refusal.text if each.refusal else None for each in self.costs]
        return frame.drop(columns="refusal")

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench cost --json` prints."""
        frame = self.to_frame().astype(object)
        return {
            "sentence": self.sentence,
            "gpus": self.comparison.setup.flags.gpu_count,
            "costs": frame.where(frame.notna(), None).to_dict("records"),
            "warnings": self.warnings,
        }


@dataclass(frozen=True)
class Reloading:
    reloads: dict[str, Reload]  # by variant
    baseline: str

    @property
    def sentence(self) -> str:
        return self.reloads[self.baseline].note(self.baseline).text


def cost(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_per_hour: float,
    input_len: int | None = None,
    output_len: int,
    concurrency: int | None = None,
    busy_share: float = 1.0,
    min_tokens_per_s: float = 0.0,
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE,
    request_rate: float | None = None,
    burstiness: float = 1.0,
    num_prompts: int | None = None,
    random_range_ratio: float = 0.0,
    length_cv: float = 0.0,
    prefix_share: float = 0.0,
    prompts: str | Path | None = None,
    own_timings: bool = True,
    bandwidth_gb_s: float | None = None,
    bf16_tflops: float | None = None,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> pd.DataFrame:
    """Cost per million tokens and users per server, for each weights × cache pair.

    Args:
        model: A catalogue name, a Hugging Face id, a folder or a config.json.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        gpu_per_hour: Dollars an hour for one GPU.
        input_len: Tokens in a prompt, on average.
        output_len: Tokens in an output, on average.
        concurrency: Requests in flight at once, 1 by default. With a rate, an optional cap.
        busy_share: The share of paid hours in which the server carries this load.
        min_tokens_per_s: Users are counted while each gets this many. 0 counts all that fit.
        acceptance_rate: With `speculative_config`, the chance that a draft token is accepted.
        request_rate: Requests that arrive in a second.
        burstiness: Of arrivals: 1 is a Poisson process, and less is burstier.
        num_prompts: Requests in all, as in a benchmark. By default the load goes on.
        random_range_ratio: Lengths vary evenly within this share of their mean.
        length_cv: Or they are long-tailed, with this standard deviation over their mean.
        prefix_share: The share of each prompt that hits the prefix cache.
        prompts: A file of prompts, whose lengths replace `input_len`.
        own_timings: Correct predictions by your stored timings on this card, if there are any.
        bandwidth_gb_s: The card's peak memory bandwidth, where the catalogue lacks it.
        bf16_tflops: The card's dense peak, where the catalogue lacks it.
        gpu_memory_gib: CUDA's total on each GPU. With it, `gpu` may be any name.
        vllm_version: By default the installed release, else the newest known.
        weights_gib: The weights on each GPU, in place of the estimate.
        measured_overhead: Use the overhead of imported start-ups on this GPU and release.
        **flags: vLLM's flags, such as `tensor_parallel_size=2`.

    Returns:
        A predicted row for each pair, and another where a stored timing matches the load. Costs
        are in dollars, and are missing where vLLM would refuse the pair; `problem` says why.

    Raises:
        InputError: A name or a value is not understood, or the card's bandwidth is unknown.
    """
    pricing = Pricing(gpu_per_hour, busy_share)
    setup = speed_setup(
        model,
        gpu,
        bandwidth_gb_s=bandwidth_gb_s,
        bf16_tflops=bf16_tflops,
        gpu_memory_gib=gpu_memory_gib,
        vllm_version=vllm_version,
        weights_gib=weights_gib,
        measured_overhead=measured_overhead,
        **flags,
    )
    load = make_load(
        input_len,
        output_len,
        concurrency,
        acceptance_rate,
        request_rate,
        model=str(model) if isinstance(model, str | Path) else setup.model.name,
        burstiness=burstiness,
        num_prompts=num_prompts,
        random_range_ratio=random_range_ratio,
        length_cv=length_cv,
        prefix_share=prefix_share,
        prompts=prompts,
    )
    priced = price_serving(setup, load, pricing, min_tokens_per_s, stored_points(), own_timings)
    return priced.to_frame()


def price_serving(
    setup: Setup,
    load: Load,
    pricing: Pricing,
    min_tokens_per_s: float,
    points: list[TimedPoint],
    own_timings: bool = True,
) -> ServingPrices:
    comparison = corrected(compare_pairs(setup, load), points if own_timings else [])
    costs = serving_costs(comparison, pricing, min_tokens_per_s, timed_at(comparison, points))
    return ServingPrices(costs, comparison)


def reloading(setup: Setup, load: Load, cpu_gb_s: float, ssd_gb_s: float) -> Reloading:
    """Loading one prompt's cache against computing it again, for each pair."""
    comparison = compare_pairs(setup, load)
    reloads = {
        name: reload_cost(roofline, load.input_len, cpu_gb_s, ssd_gb_s)
        for name, roofline in comparison.rooflines.items()
    }
    return Reloading(reloads, comparison.baseline)


def baseline_block_size(setup: Setup, load: Load) -> int:
    comparison = compare_pairs(setup, load)
    return comparison.rooflines[comparison.baseline].plan.layout.block_size


@functools.cache
def price_presets() -> PricePresets:
    data = json.loads((DATA_DIR / "prices.json").read_text(encoding="utf-8"))
    presets = {name: CachePrices(**prices) for name, prices in data["presets"].items()}
    return PricePresets(data["recorded"], data["source"], presets)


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
        preset: Whose prices to start from, such as "GPT-5.6 Sol".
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
    presets = price_presets().presets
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
