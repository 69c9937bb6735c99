"""The requests that a server is asked to carry, whether predicted or timed."""

import math
from dataclasses import KW_ONLY, MISSING, dataclass, field, replace
from os import PathLike
from typing import TypedDict

from workbench.core.errors import InputError
from workbench.core.fields import check_options, option
from workbench.core.words import counted, listed, per_second

MAX_TOKENS = 2**24
MAX_CONCURRENCY = 2**16
MAX_PROMPTS = 10**7
LEAST_RATE = 0.0001
_TOKENS = (1, MAX_TOKENS)
_BENCH_PROMPTS = 1000  # the default of `vllm bench serve --num-prompts`
# Long-tailed lengths are log-normal, and are cut at their 99th percentile.
LONGEST_DEVIATIONS = 2.326


@dataclass(frozen=True)
class Load:
    """Each of `concurrency` clients sends its next request as the last one ends.

    With `request_rate`, requests arrive at random instead, and `concurrency` caps those in flight.
    """

    input_len: int = option(
        MISSING, int, "Tokens in a prompt, on average.", label="Prompt (tokens)", span=_TOKENS
    )
    output_len: int = option(
        MISSING, int, "Tokens in an output, on average.", label="Reply (tokens)", span=_TOKENS
    )
    concurrency: int = option(
        None,
        int,
        "Requests in flight at once, 1 by default. With a rate, an optional cap.",
        label="Requests at once",
        span=(1, MAX_CONCURRENCY),
    )
    _: KW_ONLY
    request_rate: float | None = option(
        None,
        float,
        "Requests that arrive in a second. For a fleet, over all its servers.",
        label="Requests a second",
        span=(LEAST_RATE, 1_000_000),
        empty="no fixed rate",
    )
    length_cv: float = option(
        0.0,
        float,
        "Lengths are long-tailed, with this standard deviation over their mean. Chat has about 1.",
        label="Lengths vary (%)",
        span=(0, 5),
        percent=True,
    )
    random_range_ratio: float = option(
        0.0,
        float,
        "Or lengths vary evenly, within this share of their mean.",
        label="Even spread (%)",
        span=(0, 0.99),
        percent=True,
    )
    prefix_share: float = option(
        0.0,
        float,
        "The share of each prompt that hits the prefix cache.",
        label="Prompt cached (%)",
        span=(0, 1),
        percent=True,
    )
    burstiness: float = option(
        1.0,
        float,
        "Of arrivals at a rate. 1 is random (a Poisson process), and less is burstier.",
        label="Burstiness",
        span=(0.01, math.inf),
    )
    num_prompts: int | None = option(
        None,
        int,
        "Requests in all, as in a benchmark. By default the load goes on.",
        label="Requests in all",
        span=(1, MAX_PROMPTS),
        empty="no end",
    )
    acceptance_rate: float = option(
        0.7,
        float,
        "With speculation, the chance that a draft token is accepted after those before it were.",
        label="Drafts accepted (%)",
        span=(0, 1),
        percent=True,
    )
    prompts: str | None = option(None, str, "A prompt file, whose lengths replace the mean length.")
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
        check_options(self)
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

    @property
    def words(self) -> str:
        """What it assumes, for a reader who is new to serving."""
        if self.request_rate:
            traffic = per_second(self.request_rate)
            traffic += f" (at most {self.concurrency:,} at once)" * self.is_capped
        else:
            traffic = f"{counted(self.concurrency, 'request')} at once"
        return listed([traffic, *self.request_words])

    @property
    def request_words(self) -> list[str]:
        """What its requests are like, whatever their pace."""
        mean = " on average, as in your file" * bool(self.input_lens)
        parts = [f"prompts of {self.input_len:,} tokens{mean}", f"replies of {self.output_len:,}"]
        if spread := self.length_cv or self.random_range_ratio:
            parts.append(f"lengths that vary by about {spread:.0%}")
        if self.prefix_share:
            parts.append(f"{self.prefix_share:.0%} of each prompt already cached")
        if self.num_prompts:
            parts.append(f"{self.num_prompts:,} requests in all")
        return parts

    def at_rate(self, request_rate: float) -> "Load":
        """The same requests, arriving at a rate with no cap."""
        return replace(self, request_rate=request_rate, concurrency=MAX_CONCURRENCY)

    def with_clients(self, concurrency: int) -> "Load":
        """The same requests, from clients that each wait for their last answer."""
        return replace(self, request_rate=None, concurrency=concurrency)


class LoadOptions(TypedDict, total=False):
    """The options of `Load`, as keywords for a type checker. None leaves the default."""

    input_len: int | None
    output_len: int | None
    concurrency: int | None
    request_rate: float | None
    length_cv: float | None
    random_range_ratio: float | None
    prefix_share: float | None
    burstiness: float | None
    num_prompts: int | None
    acceptance_rate: float | None
    prompts: str | PathLike[str] | None
