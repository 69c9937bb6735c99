"""What a running server has seen, and what an FP8 cache would change for it."""

from workbench.core.words import Sentence, counted


def _preempted(times: int, requests: int) -> str:
    among = f" in {counted(requests, 'request')}" if requests else ""
    return (
        f"The KV cache is the bottleneck. It ran out {counted(times, 'time')}{among}, and each "
        "time vLLM dropped a running request and computed it again later (a preemption)."
    )


def _keeps_up(use: float, nearly_full: bool) -> str:
    close = " A little more traffic would fill it." if nearly_full else ""
    return (
        f"The server keeps up. No queue built up, and the cache was at most {use:.0%} full.{close}"
    )


def _pool(tokens: int, fp8_tokens: int, exact: bool) -> str:
    if exact:
        return f"The cache would hold about {fp8_tokens:,} tokens in place of {tokens:,}."
    return (
        f"The cache would hold up to {fp8_tokens:,} tokens in place of {tokens:,}; less if the "
        "model keeps a recurrent state, and no more if its checkpoint already asks for FP8."
    )


def _relieves(needed: float | None, gain: float) -> str:
    if needed is None:
        return f"With {gain:.1f}× the room, the same traffic would be preempted less often."
    outcome = "is enough" if gain >= needed else "shortens the queue, but does not end it"
    return (
        f"Running everything that waited at the busiest moment takes about {needed:.1f}× today's "
        f"cache. An FP8 cache gives {gain:.1f}×, which {outcome}."
    )


SENTENCES: dict[str, Sentence] = {
    "traffic.preempted": _preempted,
    "traffic.keeps_up": _keeps_up,
    "observed_fp8.pool": _pool,
    "observed_fp8.relieves": _relieves,
}
