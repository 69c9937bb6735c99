"""Choosing a cache recipe from a diagnosis's trials, and what the trials show."""

import pandas as pd

from workbench.core import notes
from workbench.core.notes import Note
from workbench.quality.analysis.margins import Margins

# A simpler setting is preferred until another has less than this share of its KL.
_WORTH_IT = 0.8
# Skipping pays when a quarter of the layers hold at least this share of the error.
_CONCENTRATED = 0.5
# Every layer costs one replay of the prompts that choose, so the rest go to the confirmation.
_MOST_TO_CHOOSE = 12


def choosing_count(prompts: int) -> int:
    """How many of a diagnosis's prompts choose the recipe. The others are held out to judge it."""
    return min(_MOST_TO_CHOOSE, prompts // 2)


def prompts_to_hold_out(judged: int) -> int:
    """The prompts that a diagnosis takes to hold out this many."""
    return judged + min(_MOST_TO_CHOOSE, judged)


def best_scales(trials: pd.DataFrame) -> str:
    """The simplest scales that are nearly as good as any. Trials come simplest first."""
    scales = trials[trials["study"] == "scales"]
    good = scales[scales["mean_kl_nats"] * _WORTH_IT <= scales["mean_kl_nats"].min()]
    return str(good["variant"].iloc[0])


def best_skip(trials: pd.DataFrame, margins: Margins) -> str:
    """The smallest cache inside the margins, or failing that, the most accurate one tried."""
    curve = trials[trials["study"] == "skip"].sort_values("skipped_layers")
    inside = curve[
        (curve["kl_high_nats"] <= margins.kl_nats)
        & (curve["clear_flip_share"] <= margins.flip_share)
    ]
    best = inside if len(inside) else curve.sort_values("mean_kl_nats")
    return str(best["variant"].iloc[0])


def findings(trials: pd.DataFrame, ranges: pd.DataFrame) -> list[Note]:
    kl = trials.set_index("label")["mean_kl_nats"]
    return [
        notes.info(
            "cache_range",
            "The largest cached magnitude is {largest:.3g}. {saturated} of the cache saturates, "
            "and {underflowed} underflows to zero.",
            largest=ranges["largest_magnitude"].max(),
            saturated=_small_share(ranges["saturated_share"].mean()),
            underflowed=_small_share(ranges["underflow_share"].mean()),
        ),
        notes.info(
            "cache_parts",
            "Rounding the keys alone gives a mean KL of {keys_nats:.2g} nats, and the values alone "
            "{values_nats:.2g}.",
            keys_nats=kl["keys only"],
            values_nats=kl["values only"],
        ),
        _scales_finding(trials),
        _skip_finding(trials),
        notes.info(
            "cache_formats",
            "For reference, an integer 8-bit cache gives {int8_nats:.2g} and e5m2 gives "
            "{e5m2_nats:.2g}. FP8 is not llama.cpp's Q8, which is an integer format.",
            int8_nats=kl["int8"],
            e5m2_nats=kl["e5m2"],
        ),
    ]


def _scales_finding(trials: pd.DataFrame) -> Note:
    scales = trials[trials["study"] == "scales"].set_index("variant")
    plain, best = scales.iloc[0], scales.loc[[best_scales(trials)]].iloc[0]
    if best["label"] == plain["label"]:
        return notes.info(
            "cache_scales.no_help",
            "Calibration does not help: mean KL is {before_nats:.2g} without it, and "
            "{after_nats:.2g} at best with it.",
            before_nats=plain["mean_kl_nats"],
            after_nats=scales["mean_kl_nats"].iloc[1:].min(),
        )
    return notes.info(
        "cache_scales.help",
        "Calibration helps: mean KL falls from {before_nats:.2g} to {after_nats:.2g} with {trial}.",
        before_nats=plain["mean_kl_nats"],
        after_nats=best["mean_kl_nats"],
        trial=best["label"],
    )


def _skip_finding(trials: pd.DataFrame) -> Note:
    curve = trials[trials["study"] == "skip"].sort_values("skipped_layers")
    layer_count = int((trials["study"] == "layer").sum())
    few = curve[curve["skipped_layers"] <= max(1, layer_count // 4)]
    none, some = few.iloc[0], few.iloc[-1]
    removed = 1 - some["mean_kl_nats"] / max(none["mean_kl_nats"], 1e-12)
    return notes.info(
        "cache_skip",
        "Skipping layers {effect}: keeping the {skipped} most sensitive of {layers} in 16 bits "
        "takes mean KL from {before_nats:.2g} to {after_nats:.2g}, for {growth:.0%} more cache.",
        effect="helps" if removed >= _CONCENTRATED else "does little",
        skipped=some["skipped_layers"],
        layers=layer_count,
        before_nats=none["mean_kl_nats"],
        after_nats=some["mean_kl_nats"],
        growth=some["cache_share"] / none["cache_share"] - 1,
    )


def _small_share(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.1 else f"{share:.0%}"
