"""The sentences about how many GPUs a load needs."""

from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.core.words import Sentence, counted, listed
from workbench.views.sentences.choices import called, cards, per_second, rate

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
    "fleet.fp8_saves": _saves,
    "fleet.no_change": _no_change,
    "fleet_layout": _layout,
    "fleet_unverified": _unverified,
    "fleet_left_out": _left_out,
    "no_fleet.tight": "even on {gpus:count GPU} a replica, it may fail to start",
    "no_fleet.would_not_start": lambda gpus, problem: (
        f"on {counted(gpus, 'GPU')} a replica, it is predicted not to start. "
        f"{problem.text.removesuffix('.')}"
    ),
}
