"""The sentences about predicted speed, and about break-evens of any origin."""

from workbench.core.notes import Note
from workbench.core.variants import parse_variant
from workbench.views.sentences.words import Sentence, continued, in_words

OVERRULED = "the checkpoint forces an FP8 cache"


def _with_article(variant: str) -> str:
    """`An FP8 cache`, but `FP8 weights` and `BF16`. A dtype is read out letter by letter."""
    words = in_words(variant)
    if words.split()[1:2] != ["cache"] or parse_variant(variant).label:
        return words
    return f"{'An' if words[0].upper() in 'AEFHILMNORSX' else 'A'} {words}"


def _does(variant: str, verb: str) -> str:
    """`An FP8 cache decodes`, but `FP8 weights decode`."""
    words = _with_article(variant)
    return f"{words} {verb}{'' if ' weights' in words else 's'}"


def _no_break_even(
    variant: str, baseline: str, faster: bool | None, span_tokens: tuple[float, float]
) -> str:
    pace = {True: "faster than", False: "slower than", None: "no differently from"}[faster]
    return (
        f"{_does(variant, 'decode')} {pace} {continued(_with_article(baseline))} at every context "
        f"from {span_tokens[0]:,.0f} to {span_tokens[1]:,.0f} tokens "
        "(break-even: none in this range)."
    )


def _break_even(
    variant: str,
    baseline: str,
    faster_above: bool,
    tokens: float,
    interval_tokens: tuple[float | None, float | None] | None,
    span_tokens: tuple[float, float],
) -> str:
    interval = "too few points for an interval"
    if interval_tokens:
        (low, high), (first, last) = interval_tokens, span_tokens
        interval = (
            f"range {f'under {first:,.0f}' if low is None else _rounded(low)} "
            f"to {f'over {last:,.0f}' if high is None else _rounded(high)}"
        )
    return (
        f"{_does(variant, 'decode')} faster than {continued(_with_article(baseline))} "
        f"{'above' if faster_above else 'below'} about {_rounded(tokens)} tokens of context "
        f"({interval})."
    )


def _rounded(tokens: float) -> str:
    """Two figures: a ratio of two small differences supports no more."""
    return f"{float(f'{tokens:.2g}'):,.0f}"


def _longer(change: float) -> str:
    return f"{abs(change):.1%} {'longer' if change > 0 else 'shorter'}"


def _prefill_and_decode(
    variant: str, ttft_change: float, itl_change: float, payback_tokens: int | None
) -> str:
    outcome = ""
    if payback_tokens is None:
        outcome = " No reply is long enough to make up for the later start."
    elif payback_tokens:
        outcome = f" A reply of {payback_tokens:,} tokens or more makes up for the later start."
    wait, gap = "the wait for the first token", "the gap between tokens"
    makes, leaves = _does(variant, "make"), _does(variant, "leave")
    match round(ttft_change, 3) != 0, round(itl_change, 3) != 0:
        case True, True:
            effect = f"{makes} {wait} {_longer(ttft_change)}, and {gap} {_longer(itl_change)}"
        case True, False:
            effect = f"{makes} {wait} {_longer(ttft_change)}, with no change in {gap}"
        case False, True:
            effect = f"{makes} {gap} {_longer(itl_change)}, with no change in {wait}"
        case _:
            effect = f"{leaves} {wait} and {gap} as they are"
    return f"{effect}.{outcome}"


LIMITS = {
    "cache": "the cache's capacity",
    "max_num_seqs": "--max-num-seqs",
    "compute": "the GPU's speed",
    "concurrency": "the cap on concurrency",
}


def _saturates(max_request_rate: float, limit: str, ends: bool) -> str:
    queue = "until the last one is sent" if ends else "without end, past the waits shown here"
    return (
        f"Requests arrive faster than they are served, so the queue grows {queue}. The server "
        f"carries about {max_request_rate:,g} a second, limited by {LIMITS[limit]}."
    )


def _corrected(timings: int, decode: float, prefill: float) -> str:
    loads = "one load" if timings == 1 else f"{timings:,} loads"
    return (
        f"Corrected by your own timings of {loads} on this card: decoding takes "
        f"{decode:.2f} times as long as without them, and prefill {prefill:.2f} times."
    )


def parts_listed(parts: tuple[Note, ...]) -> str:
    return "; ".join(part.text for part in parts)


_MOST = (
    "Predicted: with {concurrency:count request} at once, throughput is highest with "
    "{variant:words}, at {tokens_per_s:,.0f} output tokens a second"
)

SENTENCES: dict[str, Sentence] = {
    "break_even.none": _no_break_even,
    "break_even.found": _break_even,
    "prefill_and_decode": _prefill_and_decode,
    "speed_answer.break_even": "For one request, {answer:continued}",
    "speed_answer.tradeoff": "At {input_len:,} tokens in, {answer:continued}",
    "speed_view.one_request": "Predicted: for one request, {answer:continued}",
    "speed_view.loaded": "Predicted: with {concurrency:,} requests at once, {answer:continued}",
    "speed_view.from": lambda origin, answer: f"{origin.capitalize()}: {continued(answer)}",
    "speed_view.claim": "Published ({source}): {claim}",
    "speed_view.other_lengths": (
        "Measured and published points are drawn when their prompt and output lengths match "
        "the sidebar's. The Measurements and Published views have the others."
    ),
    "speed_view.bandwidth": (
        "Predicted: decoding one request with {variant:words} reads {achieved_gb_s:,.0f} GB/s, "
        "{share:.0%} of the card's peak."
    ),
    "most_throughput.rate": (
        "Predicted: the server carries the most with {variant:words}, about "
        "{max_request_rate:,g} such requests a second. This load sends {request_rate:,g}."
    ),
    "most_throughput.none": "One request does not fit under any variant.",
    "most_throughput.alone": _MOST + ".",
    "most_throughput.against": _MOST
    + ", against {baseline_tokens_per_s:,.0f} for {baseline:words}.",
    "only_for_variants": lambda variants, note: f"{'; '.join(map(in_words, variants))}: {note}",
    "speed_would_not_start": "vLLM would not start. {problem}",
    "load_does_not_fit": (
        "One request of {total_len:,} tokens does not fit in memory, so these figures are a "
        "what-if. The memory plan shows what would fit."
    ),
    "load_waits.cache": (
        "Cache capacity limits this load: the cache holds {capacity_requests:,.1f} of the "
        "{concurrency:,} requests, and the others wait or are preempted."
    ),
    "load_waits.admission": (
        "About {running_requests:,} of the {concurrency:,} requests run at once, and the others "
        "wait: --max-num-seqs or the rate of prefill admits no more."
    ),
    "load_too_long": (
        "vLLM would refuse these requests: they have {total_len:,} tokens, and the limit for "
        "{model} is {limit_tokens:,}."
    ),
    "every_cache_overruled": f"On this release {OVERRULED}, so every variant here has one.",
    "speed_follows_cache": "Speed follows only when reading the cache dominates a step.",
    "capacity_over_speed": (
        "Here an FP8 cache buys capacity ({capacity_ratio:.1f} times the requests) more than "
        "speed. {why} Under this load, reading it is {cache_share:.0%} of each step."
    ),
    "eager_hides_fp8": (
        "These are eager-mode timings. Without CUDA graphs a step waits on the CPU to launch each "
        "kernel, which hides what FP8 saves and charges for the kernels that it adds. Drop "
        "--enforce-eager before you decide."
    ),
    "wide_head_prefill": (
        "At head size {head_size}, an FP8 cache is known to slow prefill on FlashAttention 3: "
        "attention takes about {slowdown} times as long. With long prompts and short outputs, it "
        "can be slower end to end although it decodes faster."
    ),
    "speculation_what_if": (
        "Speculation is a what-if: {draft_tokens} draft tokens a step, each accepted "
        "{acceptance_rate:.0%} of the time. A gap holds several tokens."
    ),
    "load_saturates": _saturates,
    "load_waits.peaks": (
        "The cache fills at times, so requests wait or are preempted. It holds "
        "{capacity_requests:,.1f} requests of the mean length."
    ),
    "load_tail_too_long": (
        "vLLM would refuse the longest of these requests: they may reach {longest_len:,} tokens, "
        "and the limit is {limit_tokens:,}. The figures count them as served."
    ),
    "load_lengths_estimated": (
        "The model's tokenizer could not be loaded, so the prompts' lengths are estimates."
    ),
    "prefix_share_unused": "Prefix caching is off here, so the shared prefix saves nothing.",
    "speed_corrected": _corrected,
    "speed_wide_ranges": lambda parts: (
        f"The ranges are wider than usual, as the evidence is thin for: {parts_listed(parts)}."
    ),
    "thin.gpu": "this kind of GPU",
    "thin.compute": "its compute rate, which is unknown and guessed from its bandwidth",
    "thin.release": "releases before {since[0]}.{since[1]}",
    "thin.gpus": "tensor parallelism",
    "thin.pipeline": "pipeline stages",
    "thin.experts": "mixtures of experts",
    "thin.latent": "latent attention",
    "thin.four_bits": "4-bit weights",
    "thin.eager": "eager mode, which depends on the CPU",
    "thin.speculation": "speculation",
    "thin.expert_parallel": "expert parallelism, whose exchange of tokens is left out",
    "thin.unplanned": "{flags:and}, which the prediction leaves out",
    "thin.offload": "weights offloaded to the CPU",
}
