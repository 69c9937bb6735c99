"""The requests that a server is asked to carry, whether predicted or timed."""

import math
from dataclasses import KW_ONLY, MISSING, dataclass, field, replace
from os import PathLike
from typing import Any, TypedDict

from workbench.core.errors import InputError
from workbench.core.fields import check_options, option
from workbench.core.options import named
from workbench.core.trace import Trace, routed
from workbench.core.words import counted, listed, per_second

MAX_TOKENS = 2**24
MAX_CONCURRENCY = 2**16
MAX_PROMPTS = 10**7
MAX_TURNS = 1000
LEAST_RATE = 0.0001
_TOKENS = (1, MAX_TOKENS)
_BENCH_PROMPTS = 1000  # the default of `vllm bench serve --num-prompts`
# Long-tailed lengths are log-normal, and are cut at their 99th percentile.
LONGEST_DEVIATIONS = 2.326


@dataclass(frozen=True)
class Load:
    """Each of `concurrency` clients sends its next request as the last one ends.

    With `request_rate`, requests arrive at random instead, and `concurrency` caps those in flight.
    With `turns`, each client holds a conversation, and `concurrency` counts those under way.
    """

    input_len: int = option(
        MISSING,
        int,
        "Tokens in a prompt, on average. In a conversation, the first.",
        label="Prompt (tokens)",
        span=_TOKENS,
    )
    output_len: int = option(
        MISSING, int, "Tokens in an output, on average.", label="Reply (tokens)", span=_TOKENS
    )
    concurrency: int = option(
        None,
        int,
        "Requests or conversations under way, 1 by default. With a rate, an optional cap.",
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
        "Lengths and pauses are long-tailed, with this deviation over their mean. Chat's is 1.",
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
    turns: int = option(
        1,
        int,
        "Turns in a conversation. Each later prompt is the last one, its reply and new tokens.",
        label="Turns",
        span=(1, MAX_TURNS),
    )
    turn_len: int = option(
        0, int, "New tokens in each later turn.", label="New in each turn", span=(0, MAX_TOKENS)
    )
    think_s: float = option(
        0.0,
        float,
        "Seconds from a reply to the conversation's next turn.",
        label="Pause (s)",
        span=(0, 3600),
    )
    shared_len: int = option(
        0,
        int,
        "Tokens at the start of the first prompt that are the same for everyone.",
        label="Common to all",
        span=(0, MAX_TOKENS),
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
    trace: str | None = option(
        None, str, "A file of arrivals, lengths and prefixes, in place of the other load options."
    )
    trace_speed: float = option(
        1.0,
        float,
        "How many times as fast as it was recorded the trace is played.",
        label="Times as fast",
        span=(0.001, 100_000),
    )
    recorded: Trace | None = field(default=None, repr=False)  # what `trace` holds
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
        if self.turns > 1 and not self.turn_len:
            raise InputError(f"Give the new tokens of each later turn with {named('turn_len')}.")
        if self.turns == 1 and (self.turn_len or (self.think_s and not self.recorded)):
            raise InputError(f"{named('turn_len')} and {named('think_s')} need {named('turns')}.")
        if self.prefix_share and (self.turns > 1 or self.shared_len):
            raise InputError(
                f"In place of {named('prefix_share')}, give the tokens that are common to all "
                f"with {named('shared_len')}."
            )
        if self.shared_len > self.input_len:
            raise InputError(
                f"{named('shared_len')} is a part of {named('input_len')}, so cannot be larger."
            )
        if self.total_len > 2 * MAX_TOKENS:
            raise InputError(f"A conversation may have up to {2 * MAX_TOKENS:,} tokens.")

    @classmethod
    def of_trace(cls, trace: Trace, **options: Any) -> "Load":
        """One with times sets its own pace. One without is sent as any conversations are."""
        paced = ("concurrency", "request_rate", "think_s", "burstiness")
        taken = ("acceptance_rate", *(["trace_speed"] if trace.request_rate else paced))
        if extra := [name for name in options if name not in taken]:
            why = "has no times" if extra[0] == "trace_speed" else "gives the load"
            raise InputError(f"{trace.name} {why}, so leave out {named(extra[0])}.")
        if trace.request_rate:
            rate = trace.request_rate * options.get("trace_speed", 1)
            options["request_rate"] = min(max(rate, LEAST_RATE), 1e6)
        lengths = round(trace.mean_prompt), round(trace.mean_output)
        return cls(*lengths, trace=trace.name, recorded=trace, **options)

    @property
    def has_history(self) -> bool:
        """Whether a request may build on earlier ones, so that what the cache keeps matters."""
        return self.turns > 1 or bool(self.recorded and self.recorded.has_prefixes)

    @property
    def is_paced_by_trace(self) -> bool:
        return bool(self.request_rate and self.recorded and self.recorded.request_rate)

    @property
    def later_len(self) -> int:
        """What a conversation gains from its first prompt to its last."""
        return (self.turns - 1) * (self.output_len + self.turn_len)

    @property
    def mean_prompt(self) -> float:
        return self.input_len + self.later_len / 2

    @property
    def total_len(self) -> int:
        """Of a mean request with its output or, in a conversation, of the last one."""
        return self.input_len + self.later_len + self.output_len

    @property
    def longest_len(self) -> int:
        """The longest prompt with the longest output: the `--max-model-len` that takes them all."""
        if self.recorded:
            return self.recorded.longest_len
        sigma = math.sqrt(math.log1p(self.length_cv**2))
        factor = math.exp(sigma * LONGEST_DEVIATIONS - sigma**2 / 2) + self.random_range_ratio
        own = self.input_len - self.shared_len
        longest_input = max(self.input_lens, default=self.shared_len + own * factor)
        # The turns vary independently, so their sum varies less.
        later = self.later_len * (1 + (factor - 1) / math.sqrt(max(self.turns - 1, 1)))
        return math.ceil(longest_input + later + self.output_len * factor)

    @property
    def mean_context(self) -> float:
        return self.mean_prompt + self.output_len / 2

    @property
    def unit(self) -> str:
        """What `concurrency` counts."""
        return "conversation" if self.turns > 1 or self.recorded else "request"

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
            traffic = f"{counted(self.concurrency, self.unit)} at once"
        return listed([traffic, *self.request_words])

    @property
    def request_words(self) -> list[str]:
        """What its requests are like, whatever their pace."""
        pause = [f"pauses of {self.think_s:,g} s"] * bool(self.think_s)
        if trace := self.recorded:
            means = f"prompts of {self.input_len:,} tokens and replies of {self.output_len:,}"
            sent = f"the {counted(len(trace.calls), 'request')} of {trace.name}"
            return [f"{sent} (on average, {means})", *pause]
        mean = " on average, as in your file" * bool(self.input_lens)
        common = f" ({self.shared_len:,} common to all)" * bool(self.shared_len)
        parts = [f"prompts of {self.input_len:,} tokens{mean}{common}"]
        if self.turns > 1:
            parts = [f"{self.turns:,} turns each", f"first {parts[0]}"]
            parts.append(f"{self.turn_len:,} more in each turn")
        parts += [f"replies of {self.output_len:,}", *pause]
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

    def shared_among(self, servers: int, concurrency: int) -> "Load":
        """What each of these servers gets, where `concurrency` is its part of any cap."""
        return replace(
            self,
            request_rate=self.request_rate and max(self.request_rate / servers, LEAST_RATE),
            concurrency=concurrency if self.is_capped else self.concurrency,
            num_prompts=self.num_prompts and math.ceil(self.num_prompts / servers),
            recorded=self.recorded and routed(self.recorded, servers),
        )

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
    turns: int | None
    turn_len: int | None
    think_s: float | None
    shared_len: int | None
    burstiness: float | None
    num_prompts: int | None
    acceptance_rate: float | None
    prompts: str | PathLike[str] | None
    trace: str | PathLike[str] | None
    trace_speed: float | None
