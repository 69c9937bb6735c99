"""What to tell someone who expects FP8 to be faster, and what holds their load back."""

import math
from collections.abc import Iterable

from workbench.catalog import Model
from workbench.core import notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.performance.break_even import CAPACITY_NOTE, EAGER_NOTE
from workbench.performance.predict.layer_work import WIDE_HEAD, WIDE_HEAD_PREFILL_SLOWDOWN
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.server import LIMITS, Serving
from workbench.performance.predict.speed import Speed, capacity_requests, prefill_seconds

# A first token this late, and this many times as late as on an idle server, stood in a long queue.
_LONG_WAIT_MS, _LONG_WAIT_RATIO = 10_000, 4
# Below this share of a step, halving the cache's bytes saves less than a tenth of the time.
_CACHE_MATTERS = 0.2

WIDE_HEAD_NOTE = notes.warning(
    "wide_head_prefill",
    "At head size {head_size}, an FP8 cache is known to slow prefill on FlashAttention 3: "
    "attention takes about {slowdown} times as long. With long prompts and short outputs, it "
    "can be slower end to end although it decodes faster.",
    head_size=WIDE_HEAD,
    slowdown=WIDE_HEAD_PREFILL_SLOWDOWN,
)


def has_wide_heads(model: Model) -> bool:
    return any(layer.head_dim >= WIDE_HEAD and layer.kind != "latent" for layer in model.layers)


def load_advice(roofline: Roofline, load: Load, speed: Speed | None) -> list[Note]:
    """About one variant under one load. What waits is told only given its simulated `speed`."""
    settings = roofline.plan.settings
    fits = speed.fits if speed else capacity_requests(roofline, load) >= 1
    advice = [] if fits else [_does_not_fit(load)]
    if fits and speed:
        advice += _waiting(load, speed)
    if load.total_len > settings.max_model_len:
        advice.append(
            notes.warning(
                "load_too_long",
                "vLLM would refuse these requests: they have {total_len:,} tokens, and the limit "
                "for {model} is {limit_tokens:,}.",
                total_len=load.total_len,
                model=roofline.plan.setup.model.name,
                limit_tokens=settings.max_model_len,
            )
        )
    elif load.longest_len > settings.max_model_len:
        advice.append(
            notes.warning(
                "load_tail_too_long",
                "vLLM would refuse the longest of these requests: they may reach {longest_len:,} "
                "tokens, and the limit is {limit_tokens:,}. The figures count them as served.",
                longest_len=load.longest_len,
                limit_tokens=settings.max_model_len,
            )
        )
    if load.lens_estimated:
        advice.append(
            notes.info(
                "load_lengths_estimated",
                "The model's tokenizer could not be loaded, so the prompts' lengths are estimates.",
            )
        )
    advice += _about_prefixes(roofline, load)
    if correction := roofline.correction:
        advice.append(
            notes.info(
                "speed_corrected",
                "Corrected by your own timings of {timings:count load} on this card: decoding "
                "takes {decode:.2f} times as long as without them, and prefill "
                "{prefill:.2f} times.",
                timings=correction.timings,
                decode=round(correction.decode, 2),
                prefill=round(correction.prefill, 2),
            )
        )
    if settings.eager:
        advice.append(EAGER_NOTE)
    if roofline.has_slow_fp8_prefill:
        advice.append(WIDE_HEAD_NOTE)
    if drafts := settings.speculative_tokens:
        rate = load.acceptance_rate
        advice.append(
            notes.info(
                "speculation_what_if",
                "Speculation is a what-if: {draft_tokens} draft tokens a step, each accepted "
                "{acceptance_rate:.0%} of the time. A gap holds several tokens.",
                draft_tokens=drafts,
                acceptance_rate=rate,
            )
        )
    return advice


def _about_prefixes(roofline: Roofline, load: Load) -> list[Note]:
    trace, found = load.recorded, []
    for remark in trace.remarks if trace else ():
        found.append(notes.info("trace_read", "{name}: {remark}", name=load.trace, remark=remark))
    if trace and not trace.has_prefixes:
        template = (
            "{name} does not say which prompts begin alike, so its hit share is unknown. The "
            "figures count no hits, and a real server may be faster."
        )
        found.append(notes.warning("hit_share_unknown", template, name=trace.name))
    elif not roofline.plan.settings.prefix_caching:
        if load.prefix_share or load.shared_len or load.has_history:
            template = "Prefix caching is off here, so every prompt is read whole."
            found.append(notes.info("prefix_share_unused", template))
    elif load.has_history and Serving(roofline, load).hits_are_a_bound:
        template = (
            "This model has sliding windows or a recurrent state, which vLLM must also have kept "
            "for a hit. The hit share is an upper bound, and so is the speed that follows from it."
        )
        found.append(notes.warning("hit_share_bound", template))
    return found


def warm_advice(plain: Speed, fp8: Speed, load: Load) -> list[Note]:
    """What each cache keeps of conversations between their turns."""
    if not (plain.fits and fp8.prefix_hit_share):
        return []
    hits = notes.info(
        "prefix_hits",
        "Under this load, {plain:.0%} of the prompts' tokens are found in a 16-bit cache, and "
        "{fp8:.0%} in an FP8 cache.",
        plain=round(plain.prefix_hit_share or 0, 2),
        fp8=round(fp8.prefix_hit_share, 2),
    )
    if load.recorded:
        return [hits]
    warm = notes.info(
        "warm_conversations",
        "A 16-bit cache keeps {plain:,} such conversations warm, and an FP8 cache {fp8:,}.",
        plain=int(plain.capacity_requests),
        fp8=int(fp8.capacity_requests),
    )
    return [warm, hits]


def is_overloaded(roofline: Roofline, load: Load, ttft_ms: float) -> bool:
    """Whether a late first token comes from the queue, and not from the prompt's own length."""
    alone_ms = 1000 * prefill_seconds(roofline, round(load.mean_prompt))
    return ttft_ms >= _LONG_WAIT_MS and ttft_ms > _LONG_WAIT_RATIO * alone_ms


def _does_not_fit(load: Load) -> Note:
    return notes.warning(
        "load_does_not_fit",
        "One request of {total_len:,} tokens does not fit in memory, so these figures are "
        "a what-if. The memory plan shows what would fit.",
        total_len=load.total_len,
    )


def _waiting(load: Load, speed: Speed) -> list[Note]:
    """Counts are rounded, so that variants with all but the same count share one note."""
    clients, held = (
        min(load.concurrency, load.num_prompts or math.inf),
        round(speed.capacity_requests, 1),
    )
    if speed.saturated:
        most = float(f"{speed.max_request_rate:.2g}")
        return [
            notes.warning(
                "load_saturates",
                _saturates,
                max_request_rate=most,
                limit=speed.limit,
                ends=bool(load.num_prompts),
            )
        ]
    if speed.limited_by_cache and (load.request_rate or load.recorded or held >= clients):
        return [
            notes.warning(
                "load_waits.peaks",
                "The cache fills at times, so requests wait or are preempted. It holds "
                "{capacity_requests:,.1f} requests of the mean length.",
                capacity_requests=held,
            )
        ]
    if speed.limited_by_cache:
        return [
            notes.warning(
                "load_waits.cache",
                "Cache capacity limits this load: the cache holds {capacity_requests:,.1f} of the "
                "{concurrency:,} requests, and the others wait or are preempted.",
                capacity_requests=held,
                concurrency=clients,
            )
        ]
    if speed.running_requests < clients and not (load.request_rate or load.unit == "conversation"):
        running = round(speed.running_requests)
        return [
            notes.info(
                "load_waits.admission",
                "About {running_requests:,} of the {concurrency:,} requests run at once, and the "
                "others wait: --max-num-seqs or the rate of prefill admits no more.",
                running_requests=running,
                concurrency=clients,
            )
        ]
    return []


def capacity_advice(plain: Speed, fp8: Speed, load: Load) -> list[Note]:
    """About an FP8 cache against a plain one, with the same weights."""
    if load.has_history:
        return warm_advice(plain, fp8, load)
    if not plain.fits or plain.limited_by_cache or plain.cache_share >= _CACHE_MATTERS:
        return []
    return [
        notes.info(
            "capacity_over_speed",
            "Here an FP8 cache buys capacity ({capacity_ratio:.1f} times the requests) more than "
            "speed. {why} Under this load, reading it is {cache_share:.0%} of each step.",
            capacity_ratio=fp8.capacity_requests / plain.capacity_requests,
            why=CAPACITY_NOTE,
            cache_share=plain.cache_share,
        )
    ]


def _saturates(max_request_rate: float, limit: str, ends: bool) -> str:
    queue = "until the last one is sent" if ends else "without end, past the waits shown here"
    return (
        f"Requests arrive faster than they are served, so the queue grows {queue}. The server "
        f"carries about {max_request_rate:,g} a second, limited by {LIMITS[limit]}."
    )


def wide_ranges(thin: Iterable[Note]) -> Note | None:
    """`thin` is what `ranges.thin_evidence` finds."""
    template = "The ranges are wider than usual, as the evidence is thin for: {parts}."
    parts = "; ".join(map(str, dict.fromkeys(thin)))
    return notes.info("speed_wide_ranges", template, parts=parts) if parts else None
