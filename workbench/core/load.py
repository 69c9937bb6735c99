"""The requests that a server is asked to carry, whether predicted or timed."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from typing import TypedDict, cast

from workbench.core.errors import InputError

DEFAULT_ACCEPTANCE_RATE = 0.7
MAX_TOKENS = 2**24
MAX_CONCURRENCY = 2**16
MAX_PROMPTS = 10**7
_BENCH_PROMPTS = 1000  # the default of `vllm bench serve --num-prompts`
# Long-tailed lengths are log-normal, and are cut at their 99th percentile.
LONGEST_DEVIATIONS = 2.326


class LoadOptions(TypedDict, total=False):
    """What describes a load beside its lengths, concurrency and rate. None leaves the default."""

    num_prompts: int | None
    random_range_ratio: float | None
    length_cv: float | None
    burstiness: float | None
    prefix_share: float | None
    prompts: str | PathLike[str] | None  # a prompt file, which gives the prompts' lengths


@dataclass(frozen=True)
class Load:
    """Each of `concurrency` clients sends its next request as the last one ends.

    With `request_rate`, requests arrive at random instead, and `concurrency` caps those in flight.
    """

    input_len: int
    output_len: int
    # Left out, it is 1, or with a rate no cap at all.
    concurrency: int = cast(int, None)
    # With speculation: the chance that a draft token is accepted, given that those before it were.
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE
    _: KW_ONLY
    num_prompts: int | None = None  # left out, the load goes on and its start is not counted
    random_range_ratio: float = 0.0  # lengths are uniform within this share of their mean
    length_cv: float = 0.0  # or long-tailed, with this standard deviation over their mean
    request_rate: float | None = None  # requests a second
    burstiness: float = 1.0  # 1 is a Poisson process, and less is burstier
    prefix_share: float = 0.0  # of each prompt, which hits the prefix cache
    input_lens: tuple[int, ...] = field(default=(), repr=False)  # of real prompts, sent at random
    lens_estimated: bool = field(default=False, repr=False)  # for want of the model's tokenizer

    def __post_init__(self) -> None:
        if self.request_rate == math.inf:  # vLLM's way to say that there is no rate
            if self.concurrency is None:
                count = _BENCH_PROMPTS if self.num_prompts is None else self.num_prompts
                object.__setattr__(self, "num_prompts", count)
                object.__setattr__(self, "concurrency", min(count, MAX_CONCURRENCY))
            object.__setattr__(self, "request_rate", None)
        if self.concurrency is None:
            clients = 1 if self.request_rate is None else MAX_CONCURRENCY
            object.__setattr__(self, "concurrency", clients)
        counts = {
            "input_len": MAX_TOKENS,
            "output_len": MAX_TOKENS,
            "num_prompts": MAX_PROMPTS,
            "concurrency": MAX_CONCURRENCY,
        }
        for name, limit in counts.items():
            value = getattr(self, name)
            if value is None and name == "num_prompts":
                continue
            if not 1 <= value <= limit or value != int(value):
                raise InputError(f"{_flag(name)} must be a count from 1 to {limit:,}, not {value}.")
            object.__setattr__(self, name, int(value))
        spans = {
            "acceptance_rate": (0, 1),
            "random_range_ratio": (0, 0.99),
            "length_cv": (0, 5),
            "request_rate": (0.0001, 1_000_000),
            "prefix_share": (0, 1),
        }
        for name, (low, high) in spans.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{_flag(name)} must be from {low} to {high:,}, not {value}.")
        if not self.burstiness >= 0.01:
            raise InputError(f"--burstiness must be 0.01 or more, not {self.burstiness}.")
        if self.random_range_ratio and self.length_cv:
            raise InputError("Give --random-range-ratio or --length-cv, not both.")
        if not all(1 <= length <= MAX_TOKENS for length in self.input_lens):
            raise InputError(f"Each prompt must have from 1 to {MAX_TOKENS:,} tokens.")

    @property
    def total_len(self) -> int:
        return self.input_len + self.output_len

    @property
    def longest_len(self) -> int:
        """The longest prompt with the longest output: the `--max-model-len` that takes them all."""
        sigma = math.sqrt(math.log1p(self.length_cv**2))
        factor = math.exp(sigma * LONGEST_DEVIATIONS - sigma**2 / 2) + self.random_range_ratio
        longest_input = max(self.input_lens, default=self.input_len * factor)
        return math.ceil(longest_input + self.output_len * factor)

    @property
    def mean_context(self) -> float:
        return self.input_len + self.output_len / 2

    @property
    def is_capped(self) -> bool:
        """Whether `concurrency` says anything: a load at a rate may have no cap."""
        return self.request_rate is None or self.concurrency < MAX_CONCURRENCY

    def at_rate(self, request_rate: float) -> "Load":
        """The same requests, arriving at a rate with no cap."""
        return replace(self, request_rate=request_rate, concurrency=MAX_CONCURRENCY)

    def with_clients(self, concurrency: int) -> "Load":
        """The same requests, from clients that each wait for their last answer."""
        return replace(self, request_rate=None, concurrency=concurrency)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
