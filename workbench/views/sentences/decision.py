"""The sentences about recommendations, costs and pairs of runs."""

from typing import TYPE_CHECKING

from workbench.core.notes import Note
from workbench.core.words import Sentence, in_words
from workbench.views.sentences.choices import called, cards, per_second, rate
from workbench.views.sentences.performance import OVERRULED

if TYPE_CHECKING:
    from workbench.decision.verdicts import Quality

PRIORITY_WORDS = {
    "ttft": "time to first token",
    "tpot": "time per output token",
    "throughput": "throughput",
}
_HOLDS = (
    "Its cache holds {capacity_requests:,.1f} requests of {total_len:,} tokens, and the load has "
    "{concurrency:,} (predicted)."
)


def _plain(baseline: str) -> str:
    return called(baseline, baseline)


def _is_out(variant: str, baseline: str, why: Note) -> str:
    return f"The pair with {called(variant, baseline)} ({variant}) is out: {why}."


def _verdict(quality: "Quality") -> str:
    verdict = quality.verdict.replace("_", " ")
    return f"{verdict} ({quality.origin}, experiment {quality.experiment_id})"


def _once_passed_here(pair: Note, gaps: tuple[Note, ...], why: Note) -> str:
    where = " and ".join(str(gap.values["where"]) for gap in gaps)
    return f"Use {pair}, once a quality run {where} has passed it: {why}."


def _faster(baseline: str, priority: str, change: float, origin: str) -> str:
    return (
        f"its {PRIORITY_WORDS[priority]} is {abs(change):.0%} "
        f"{'higher' if change > 0 else 'lower'} than with {_plain(baseline)} ({origin})"
    )


def _speed_unmeasured(unvalidated: tuple[Note, ...]) -> str:
    parts = "; ".join(map(str, unvalidated))
    return "Speed under this load. Measure it on the Run page or with kv-workbench bench." + (
        f" The ranges are wider than usual, as the evidence is thin for: {parts}." if parts else ""
    )


SENTENCES: dict[str, Sentence] = {
    "pair_on": lambda variant, baseline, gpu, gpus: (
        f"{called(variant, baseline)} on {cards(gpus, gpu)}"
    ),
    "recommended.none": lambda gpu, gpus: (
        f"No pair can be recommended on {cards(gpus, gpu)}. Try a shorter context, or more or "
        "larger GPUs."
    ),
    "recommended.none_because": lambda gpu, gpus, why: (
        f"No pair can be recommended on {cards(gpus, gpu)}: {why}."
    ),
    "recommended.overloaded": lambda pair, asked, most: (
        f"No pair keeps up with {per_second(asked)}. The nearest is {pair}, at "
        f"{rate(most)} (predicted). Count the GPUs that you need with kv-workbench size, or on "
        "the Size page."
    ),
    "recommended.keeps_up": lambda pair, asked, most: (
        f"Stay with {pair}: it keeps up with {per_second(asked)}, and falls behind only "
        f"at {rate(most)} (predicted)."
    ),
    "recommended.stay": lambda pair, priority, gain: (
        f"Stay with {pair}: no pair that fits and keeps its quality improves "
        f"{PRIORITY_WORDS[priority]} by {gain:.0%}."
    ),
    "recommended.once_passed_here": _once_passed_here,
    "move_because.baseline_out": lambda baseline, priority: (
        f"{_plain(baseline)} is out, and no other pair gives clearly better "
        f"{PRIORITY_WORDS[priority]}"
    ),
    "move_because.rate": lambda baseline, asked, most: (
        f"it keeps up with {per_second(asked)}, where {_plain(baseline)} falls behind at "
        f"{rate(most)} (predicted)"
    ),
    "move_because.room": lambda baseline: (
        f"it holds all the requests at once, where {_plain(baseline)} makes some wait"
    ),
    "move_because.faster": _faster,
    "pair_is_out": _is_out,
    "ruled_out.too_long": "the requests are longer than its limit of {limit_tokens:,} tokens",
    "ruled_out.overruled": f"on this release {OVERRULED}",
    "ruled_out.would_not_start": lambda problem: (
        f"it is predicted not to start. {problem.text.removesuffix('.')}"
    ),
    "ruled_out.degraded": lambda quality: f"it was {_verdict(quality)}",
    "ruled_out.degraded_half": lambda half, quality: (
        f"it includes {in_words(half)} ({half}), which was {_verdict(quality)}"
    ),
    "choice_holds": _HOLDS,
    "choice_holds.tight": f"{_HOLDS} That is tight, so it may fail to start.",
    "choice_quality": lambda quality: f"Its quality was {_verdict(quality)}.",
    "command_without_speculation": (
        "The command leaves speculation out, as the model has no MTP layers."
    ),
    "unmeasured.quality": lambda variant, baseline: (
        f"The quality of {called(variant, baseline)}. Compare {variant} with {baseline} on your "
        "prompts, on the Run page or with kv-workbench run."
    ),
    "unmeasured.speed": _speed_unmeasured,
}
