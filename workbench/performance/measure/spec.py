"""What a speed experiment measures."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from workbench.core.checked import declared
from workbench.core.load import Load
from workbench.core.run_options import (
    ForTimings,
)
from workbench.core.variants import Variant
from workbench.core.words import listed
from workbench.engines.spec import EngineSpec
from workbench.performance.measure.traffic_spec import TrafficSpec
from workbench.performance.points import Sweep

Tokens = Annotated[int, Field(ge=1, le=2**24)]
DEFAULT_CONCURRENCIES = (8, 32, 64)
DEFAULT_CONTEXTS = (1024, 4096, 16384, 32000)
# `vllm bench serve` sends text, which may tokenize a little longer than it was meant to.
SLACK_TOKENS = 16
_PARALLEL_SIZE = re.compile(r"(?<!\S)--?([tpd])(?:p|[a-z]+[-_]parallel[-_]size)[ =](\d{1,4})\b")


@dataclass(frozen=True)
class SpeedLoad:
    """A load as one step of a sweep."""

    sweep: Sweep
    load: Load
    requests: int


class SpeedSpec(EngineSpec):
    kind: Literal["speed"] = "speed"
    concurrencies: list[Annotated[int, Field(ge=1, le=4096)]] = Field(
        default=list(DEFAULT_CONCURRENCIES), max_length=32
    )
    # Prompt lengths, each at concurrency 1. None: the default ones, as far as the model reaches.
    contexts: list[Tokens] | None = Field(default=None, max_length=32)
    prefix_tokens: int | None = declared(ForTimings, "prefix_tokens")
    input_len: int = declared(ForTimings, "input_len")
    output_len: int = declared(ForTimings, "output_len")
    requests_per_client: int = declared(ForTimings, "requests_per_client")
    repeats: int = declared(ForTimings, "repeats")
    starts: int = declared(ForTimings, "starts")
    load_generator: Literal["auto", "vllm", "built-in"] = "auto"
    # The card behind attached servers, which do not report it.
    gpu: str | None = None
    # Conversations, a trace or a rate, sent at each concurrency in place of plain requests.
    traffic: TrafficSpec | None = None

    @model_validator(mode="after")
    def _can_be_timed(self) -> Self:
        if self.engine != "vllm":
            raise ValueError("speed needs the vllm engine: emulated FP8 says nothing about speed")
        if self.urls and self.starts > 1:
            raise ValueError("an attached server cannot be started afresh; use repeats instead")
        if not self.loads(None):
            raise ValueError("nothing to measure: give concurrencies, contexts or a prefix length")
        return self

    def gpu_count(self, variant: Variant) -> int | None:
        """None for attached servers whose parallel sizes were not declared."""
        given = {"t": self.flags.tensor_parallel_size, "p": self.flags.pipeline_parallel_size}
        given["d"] = self.flags.data_parallel_size
        given |= dict(_PARALLEL_SIZE.findall(" ".join(self.for_arm(variant).extra_args)))
        sizes = [int(size) for size in given.values() if size]
        return math.prod(sizes) if sizes or not self.urls else None

    def loads(self, limit_tokens: int | None) -> list[SpeedLoad]:
        """`limit_tokens` shortens the default contexts only."""
        contexts = self.contexts
        if contexts is None:
            longest = (limit_tokens or 2**31) - self.output_len - SLACK_TOKENS
            contexts = list(DEFAULT_CONTEXTS)
            if longest < DEFAULT_CONTEXTS[-1]:
                contexts = [max(1, longest // part) for part in (32, 8, 2, 1)]
        output, each = self.output_len, self.requests_per_client
        loads = [
            SpeedLoad("concurrency", Load(self.input_len, output, clients), clients * each)
            for clients in sorted(set(self.concurrencies))
        ]
        if self.traffic:
            # A rate needs no cap.
            levels: list[int | None] = [*sorted(set(self.concurrencies))]
            levels += [None] * bool(self.traffic.request_rate and not levels)
            loads = [_of_traffic(self.traffic.load(level, each)) for level in levels]
        loads += [
            SpeedLoad("context", Load(length, output), each) for length in sorted(set(contexts))
        ]
        if self.prefix_tokens:
            loads.append(SpeedLoad("prefix_miss", Load(self.prefix_tokens, output), each))
            loads.append(SpeedLoad("prefix_hit", Load(self.prefix_tokens, output), each))
        return loads

    def workload(self, loads: list[SpeedLoad]) -> str:
        contexts = [step.load.input_len for step in loads if step.sweep == "context"]
        if self.traffic and (sent := [step.load for step in loads if step.sweep == "traffic"]):
            if len(sent) == 1:
                return sent[0].words
            levels = ", ".join(str(load.concurrency) for load in sent)
            return (
                f"concurrency {levels}; {listed(replace(sent[0], num_prompts=None).request_words)}"
            )
        parts = [
            self.concurrencies
            and f"concurrency {', '.join(map(str, self.concurrencies))} at {self.input_len} in",
            contexts and f"context {', '.join(map(str, contexts))}",
            self.prefix_tokens and f"prefix hit and miss at {self.prefix_tokens}",
            f"{self.output_len} out",
        ]
        return "; ".join(str(part) for part in parts if part)


def _of_traffic(load: Load) -> SpeedLoad:
    requests = len(load.recorded.calls) if load.recorded else load.num_prompts or 0
    return SpeedLoad("traffic", load, requests)


def sent_as(load: Load) -> dict[str, Any]:
    """The fields of a request that sends this load alone."""
    levels = [load.concurrency] * load.is_capped
    return {"traffic": TrafficSpec.of(load), "concurrencies": levels, "contexts": []}
