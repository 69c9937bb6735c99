"""The sentences about pairs of runs."""

from workbench.core.notes import Note
from workbench.core.words import Sentence, listed

# Random arrivals and the last requests of a run move its throughput by less than this.
_SAME_THROUGHPUT = 0.1


def _no_shared_load(loads: tuple[tuple[Note, ...], ...]) -> str:
    first, second = ("; ".join(map(str, each)) or "no finished load" for each in loads)
    return (
        "they share no load, in known lengths, concurrency and rate. The first ran "
        f"{first}, and the second {second}"
    )


def _speeds(figure: str, span: tuple[float, float], loads: int) -> str:
    ratios = " to ".join(dict.fromkeys(f"{ratio:.2f}×" for ratio in span))
    shared = "the 1 load" if loads == 1 else f"the {loads} loads"
    return f"{figure} of the second run is {ratios} that of the first, on {shared} they share."


def _paced(load: Note, gap: float | None, ttft: float | None, throughput: float | None) -> str:
    def change(ratio: float) -> str:
        size = f"{abs(ratio - 1):.0%}"
        return "the same" if size == "0%" else f"{size} {'shorter' if ratio < 1 else 'longer'}"

    times = {"the gap between tokens": gap, "the wait for the first token": ttft}
    changes = listed(f"{name} is {change(ratio)}" for name, ratio in times.items() if ratio)
    text = f"At {load}, {changes or 'no latency was recorded'} in the second run."
    if throughput and abs(throughput - 1) > _SAME_THROUGHPUT:
        slower = "second" if throughput < 1 else "first"
        return (
            f"{text} Its throughput is {throughput:.2f}× that of the first, which suggests that "
            f"the {slower} fell behind the rate."
        )
    return f"{text} The rate sets the throughput of both."


def _outputs(
    same: int,
    prompts: int,
    tokens: int,
    agreement: float,
    kl_nats: float,
    kl_range: tuple[float, float] | None,
) -> str:
    bounds = f" ({kl_range[0]:.2g} to {kl_range[1]:.2g})" if kl_range else ""
    return (
        f"The two runs wrote the same text for {same} of {prompts} shared prompts. On {tokens:,} "
        f"tokens with the same context, their top tokens agree {agreement:.1%} of the time, and "
        f"mean KL from the first to the second is at least {kl_nats:.2g}{bounds} nats."
    )


SENTENCES: dict[str, Sentence] = {
    "pair.no_shared_load": _no_shared_load,
    "pair.speeds": _speeds,
    "pair.paced": _paced,
    "pair.outputs": _outputs,
}
