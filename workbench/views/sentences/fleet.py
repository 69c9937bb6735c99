"""The sentences about how many GPUs a load needs."""

from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.views.sentences.choices import called, cards, per_second, rate
from workbench.views.sentences.words import Sentence, counted, listed

LIMIT_WORDS = {
    "cache": "cache room",
    "max_num_seqs": "--max-num-seqs",
    "compute": "GPU speed",
    "concurrency": "the cap on concurrency",
    "ttft": "the first-token target",
    "tpot": "the per-token target",
    "memory": "GPU memory",
    "none": "nothing",
}


def _saves(
    gpu: str,
    gpus: int,
    variant: Variant,
    baseline: Variant,
    baseline_gpus: int | None,
    saved_per_hour: float,
    verified: bool,
) -> str:
    plain = called(baseline, baseline)
    against = f" in place of {baseline_gpus:,} with {plain}"
    if baseline_gpus is None:
        against = f", and none of the fleets tried with {plain} will do"
    saving = f", which saves ${saved_per_hour:,.2f} an hour" if saved_per_hour else ""
    return (
        f"With {called(variant, baseline)}, this load needs {cards(gpus, gpu)}{against}{saving} "
        f"(predicted).{'' if verified else ' Check its quality first.'}"
    )


def _no_change(gpu: str, gpus: int, baseline: Variant, compared: bool) -> str:
    needs = f"needs {cards(gpus, gpu)} with {called(baseline, baseline)}"
    if compared:
        return f"FP8 saves no GPUs here: this load {needs}, and no fewer with FP8 (predicted)."
    return f"FP8 is ruled out here, and this load {needs} (predicted)."


def _layout(
    replicas: int, gpus: int, request_rate: float, max_request_rate: float, limit: str
) -> str:
    why = "" if limit == "none" else f" What rules out fewer GPUs is {LIMIT_WORDS[limit]}."
    return (
        f"Run {counted(replicas, 'replica')} of {counted(gpus, 'GPU')}. "
        f"{'Each' if replicas > 1 else 'It'} gets {per_second(request_rate)}, and "
        f"falls behind at {rate(max_request_rate)}.{why}"
    )


def _unverified(gaps: tuple[Note, ...]) -> str:
    text = " ".join(map(str, gaps))
    return f"Still unmeasured: {text[0].lower()}{text[1:]}"


def _left_out(gpu: str, variants: tuple[Variant, ...], baseline: Variant, why: Note) -> str:
    names = listed(each.name for each in variants)
    words = f"{called(variants[0], baseline)} ({names})" if len(variants) == 1 else names
    return f"On the {gpu}, there is no option with {words}: {why}."


SENTENCES: dict[str, Sentence] = {
    "fleet.none": "No fleet that was tried carries this load within both targets (predicted).",
    "fleet.fp8_saves": _saves,
    "fleet.no_change": _no_change,
    "fleet_layout": _layout,
    "fleet_capped": (
        "Your {flag} {value} holds each replica back. Raise it, or leave it out to have it chosen, "
        "and fewer GPUs may do."
    ),
    "seats_raised": (
        "The command raises --max-num-seqs to {seats}, as vLLM's default of {usual} requests at "
        "once would need more GPUs."
    ),
    "fleet_may_miss": (
        "A real run may miss a target: its p95 is likely to be {ttft_ms[0]:,.0f} to "
        "{ttft_ms[1]:,.0f} ms for the first token, and {tpot_ms[0]:,.1f} to {tpot_ms[1]:,.1f} ms "
        "for each one after. Time one replica before you commit to the fleet."
    ),
    "fleet_unverified": _unverified,
    "fleet_ranked.by_count": (
        "Without prices, options are ranked by their number of GPUs, which favours large cards."
    ),
    "fleet_ranked.unpriced": "Options on {gpus:and} have no price, so they come last.",
    "fleet_left_out": _left_out,
    "no_fleet.tight": "even on {gpus:count GPU} a replica, it may fail to start",
    "no_fleet.would_not_start": lambda gpus, problem: (
        f"on {counted(gpus, 'GPU')} a replica, it is predicted not to start. "
        f"{problem.text.removesuffix('.')}"
    ),
    "no_fleet.capped": "so few requests at once cannot reach this rate. Raise --concurrency",
    "no_fleet.too_slow": (
        "even a nearly idle server misses a target. Its p95 is {ttft_ms:,.0f} ms for the first "
        "token, and {tpot_ms:,.1f} ms for each one after"
    ),
}
