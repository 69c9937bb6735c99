"""What a running server has seen, and what an FP8 cache would change for it."""

from workbench.views.sentences.words import Sentence, counted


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
    "traffic.starved": (
        "The KV cache is the bottleneck. Up to {waiting:count request} waited for room while it "
        "was {use:.0%} full."
    ),
    "traffic.queued": (
        "Requests wait, but not for the KV cache: up to {waiting:,} waited while it was at most "
        "{use:.0%} full. The limit is --max-num-seqs, --max-num-batched-tokens or the GPU's speed."
    ),
    "traffic.keeps_up": _keeps_up,
    "traffic.no_gauges": (
        "It is not known what limits this server, as the metrics lack the cache's use or the queue."
    ),
    "traffic.idle": "It is not known what limits this server, as it has had no requests yet.",
    "traffic.queued_earlier": (
        "Nothing waits now, but earlier requests queued for {queue_s:.1f} s on average. Watch the "
        "server while it is busy to see whether the cache is the cause."
    ),
    "traffic_restarted": "The server restarted {times:count time}. Counts go on through restarts.",
    "traffic_since_start": "Counts are since the server started, and the queue is as it is now.",
    "traffic_from_log": "Lengths are estimated from the log's throughput, at one line every 10 s.",
    "traffic_model_unknown": (
        "The model is not known, so speed is not predicted. Name the model to have it predicted."
    ),
    "traffic_gpu_unknown": "Metrics do not name the GPU. Name it to have the speed predicted too.",
    "observed_fp8.already": "The cache is {dtype} already, so that gain has been taken.",
    "observed_fp8.by_checkpoint": "This checkpoint asks for an FP8 cache, so it has one already.",
    "observed_fp8.pool": _pool,
    "observed_fp8.holds": (
        "That is {then:,.0f} requests of the usual {length:,} tokens, in place of {now:,.0f}."
    ),
    "observed_fp8.relieves": _relieves,
    "observed_fp8.no_relief": (
        "More room would shorten no queue: the cache's peak would fall from {use:.0%} to "
        "{fp8_use:.0%}. Decoding long contexts can still get faster."
    ),
    "observed_fp8.too_few_gpus": (
        "Speed is not predicted, as the model and its cache do not fit on {gpus}× {gpu}. The "
        "server must have more GPUs, or larger ones: give its tensor-parallel size, which "
        "is the number of GPUs for each engine."
    ),
    "observed_fp8.other_flags": (
        "Speed is not predicted, as vLLM would not start with the GPU and flags given here. Give "
        "those that the server runs with. {problem}"
    ),
    "observed_fp8.would_not_start": "vLLM would not start with an FP8 cache. {problem}",
    "observed_fp8.speed": (
        "Predicted on {gpus}× {gpu}: {tokens_per_s[1]:,.0f} output tokens a second in place of "
        "{tokens_per_s[0]:,.0f}, the first token after {ttft_ms[1]:,.0f} ms in place of "
        "{ttft_ms[0]:,.0f}, and then one every {tpot_ms[1]:.1f} ms in place of {tpot_ms[0]:.1f}."
    ),
}
