"""Requests as lengths, times and the text that they share."""

import functools
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

MAX_TRACE_REQUESTS = 200_000
# A fleet is judged on whole replicas' shares of a trace, until they hold this many requests.
_ROUTED_REQUESTS = 5000

# Runs of tokens, each as its strand and the token at which it ends. A strand always starts at the
# same token after the same text, so two requests on it are alike up to the earlier of their ends.
Text = tuple[tuple[int, int], ...]


class Call(NamedTuple):
    at_s: float
    prompt: int
    output: int
    text: Text = ()  # what lies beyond it is this request's alone
    conversation: int = 0
    pause_s: float = 0  # after the reply before it, where it waits for that


@dataclass(frozen=True, eq=False)
class Trace:
    name: str
    calls: tuple[Call, ...] = field(repr=False)  # in the order in which they are sent
    request_rate: float | None  # the mean. None where the file has no times
    has_prefixes: bool
    remarks: tuple[str, ...] = ()  # what was assumed or left out in reading it
    span_s: float = 0  # of one replica's share

    @cached_property
    def mean_prompt(self) -> float:
        return fmean(each.prompt for each in self.calls)

    @cached_property
    def mean_output(self) -> float:
        return fmean(each.output for each in self.calls)

    @cached_property
    def longest_len(self) -> int:
        return max(each.prompt + each.output for each in self.calls)

    @cached_property
    def conversations(self) -> list[list[Call]]:
        found: dict[int, list[Call]] = {}
        for each in self.calls:
            found.setdefault(each.conversation, []).append(each)
        return list(found.values())

    def first_shares(self, least_requests: int) -> tuple[Call, ...]:
        """Of a routed trace, as many whole shares as hold this many requests."""
        if not self.span_s or len(self.calls) <= least_requests:
            return self.calls
        end_s = (self.calls[least_requests].at_s // self.span_s + 1) * self.span_s
        return tuple(each for each in self.calls if each.at_s < end_s)


@functools.lru_cache(maxsize=32)
def routed(trace: Trace, replicas: int) -> Trace:
    """What a replica gets when conversations are dealt out in turn, and each stays where it is.

    One share may be too few requests to judge by, so several follow each other in time.
    """
    if replicas == 1:
        return trace
    span_s = max(each.at_s for each in trace.calls) + 1
    calls: list[Call] = []
    for replica in range(min(replicas, len(trace.conversations))):
        share = [each for turns in trace.conversations[replica::replicas] for each in turns]
        share.sort(key=lambda each: each.at_s)
        calls += (each._replace(at_s=each.at_s + replica * span_s) for each in share)
        if len(calls) >= _ROUTED_REQUESTS:
            break
    rate = trace.request_rate and trace.request_rate / replicas
    return replace(trace, calls=tuple(calls), request_rate=rate, span_s=span_s)
