"""The sentences about measured and imported speed."""

from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.core.words import Sentence

ONE_GPU_ASSUMED = (
    "The number of GPUs behind the timed server was not declared, so one is assumed. Give the "
    "number when you attach a server or import a result."
)


def _load(input_tokens: float | None, concurrency: int | None, rate_per_s: float | None) -> str:
    pace = f"concurrency {concurrency}" if concurrency else "no set concurrency"
    if rate_per_s:
        pace = f"a request rate of {rate_per_s:.3g} a second"
    length = f"{input_tokens:,.0f} tokens in" if input_tokens else "prompts of unknown length"
    return f"{length} and {pace}"


def _cache_gain(variant: str, gain: float | None, why: Note) -> str:
    here = f" ({gain:.1f} times the tokens here)" if gain else ""
    return f"The FP8 cache of {variant} buys capacity{here}. {why}"


def _prefix(variant: str, tokens: float, hit_ms: float, miss_ms: float, share: float | None) -> str:
    seen = f"{share:.0%} of its tokens hit" if share else "no hit was reported: is caching off?"
    return (
        f"{variant}: a repeated prompt of {tokens:,.0f} tokens gets its first token in "
        f"{hit_ms:,.0f} ms, against {miss_ms:,.0f} ms for a new one ({seen})."
    )


def _failures(variant: str, count: int, error: str | None) -> str:
    first = f" The first: {error}" if error else ""
    return f"{variant}: {count:,} failed requests are not in the timings.{first}"


def _other_release(wanted: Version, release: Version | None) -> str:
    timed_on = f"vLLM {release}" if release else "an unknown release"
    return f"Speed on vLLM {wanted} is not measured: the timings are of {timed_on}."


_FINDINGS: dict[str, Sentence] = {
    "timed_load": _load,
    "timed_change": "At {load}, {tradeoff:continued} Throughput {change:+.1%}{spread}.",
    "timed_spread.paced": ", though the request rate sets it unless the server falls behind",
    "timed_spread.unknown": " (one run each, so the spread is unknown)",
    "timed_spread.within": " (within the spread of {spread:.1%})",
    "timed_spread.beyond": " (with a spread of {spread:.1%})",
    "timed_cache_gain": _cache_gain,
    "timed_best": "{variant} reaches {tokens_per_s:,.1f} output tokens a second, at {load}.",
    "timed_prefix": _prefix,
    "timed_line": (
        "{variant} decodes in {intercept_ms:.2f} ms, and {ms_per_1000_tokens:+.3g} ms for every "
        "1,000 tokens of context."
    ),
    "timed_capacity.limited": (
        "Cache capacity limited {variant} at {load}: requests waited for room, and {preempted:,} "
        "were preempted."
    ),
    "timed_capacity.unknown": (
        "Whether cache capacity limited {variant} is unknown: its use was not recorded."
    ),
    "timed_capacity.maybe": (
        "Cache capacity may have limited {variant}: requests waited while up to {peak:.0%} of the "
        "pool was in use, though none was preempted."
    ),
    "timed_capacity.ample": (
        "Cache capacity did not limit {variant}: at most {peak:.1%} of the pool was in use."
    ),
}
_CAUTIONS: dict[str, Sentence] = {
    "timed_failures": _failures,
    "timed_stray_hits": (
        "Up to {share:.0%} of prompt tokens hit the prefix cache in loads that should have none. "
        "Other clients may have been using the server."
    ),
    "timed_busy_client": (
        "The built-in load generator was nearly out of CPU, so it may have limited the load. "
        "Install vLLM on the client to use `vllm bench serve`."
    ),
    "timed_one_start": (
        "The interval (95%) leaves out how one start of a server differs from the next, and a "
        "machine that drifts meanwhile. Measure across several starts to include both."
    ),
    "timed_short_sweep": (
        "The context sweep was shortened: the planner trusts this GPU to hold {tokens:,} tokens "
        "under every variant."
    ),
    # A run's warnings are stored in words.
    "timed_run": "{stored}",
    "timed_one_gpu": ONE_GPU_ASSUMED,
    "timed_other_release": _other_release,
    "timed_export": (
        "The timings of FP8 weights are of {model}. It reads as many bytes as FP8 applied at "
        "start-up, but may run other kernels."
    ),
    "timed_apart.conditions": (
        "These results differ in vLLM release, checkpoint format or number of GPUs, so a "
        "difference between them need not come from the dtypes."
    ),
    "timed_apart.sources": "These results are of different models or devices, so do not compare.",
}
_CONDITIONS: dict[str, Sentence] = {
    "timed_under.release": lambda release: f"vLLM {release}" if release else "unknown release",
    "timed_under.format": "{format} checkpoint",
    "timed_under.gpus": "{count:count GPU}",
}
_LEFT_OUT: dict[str, Sentence] = {
    "left_out": "Not drawn: {count:count stored timing} {why}.",
    "left_out.format": "of {model}, whose weights are in another format",
    "left_out.gpu": lambda gpu: f"on {gpu or 'an unknown device'}, not on this card",
    "left_out.gpu_count": "on {count:count GPU}, which is not this set-up's number",
    "left_out.mode": lambda mode, on: f"{'with' if on else 'without'} {mode}, unlike this set-up",
    "left_out.release": lambda release: (
        f"of {f'vLLM {release}' if release else 'an unknown release'}, as a chart has one release"
    ),
    "left_out.unpredicted": "of {variant}, as the bytes of its steps are not computed here",
    "left_out.failed": "in which every request failed",
    "left_out.no_lengths": "with no record of prompt and output lengths",
    "left_out.no_gaps": "with no record of the gap between tokens",
    "left_out.no_concurrency": "with no record of how many requests ran at once",
    "left_out.prefix": "of the prefix cache, which Measurements shows",
    "left_out.not_single": "not of one request at a time. See Concurrency",
    "left_out.lengths": (
        "with {lengths[0]:,} tokens in and {lengths[1]:,} out. Choose those lengths to see it"
    ),
}
SENTENCES = _FINDINGS | _CAUTIONS | _CONDITIONS | _LEFT_OUT
