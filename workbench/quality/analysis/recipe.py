"""Choosing a cache recipe from a diagnosis's trials, and saying what the trials show."""

import pandas as pd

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


def findings(trials: pd.DataFrame, ranges: pd.DataFrame) -> list[str]:
    kl = trials.set_index("label")["mean_kl_nats"]
    return [
        f"The largest cached magnitude is {ranges['largest_magnitude'].max():.3g}. "
        f"{_percent(ranges['saturated_share'].mean())} of the cache saturates, and "
        f"{_percent(ranges['underflow_share'].mean())} underflows to zero.",
        f"Rounding the keys alone gives a mean KL of {kl['keys only']:.2g} nats, and the values "
        f"alone {kl['values only']:.2g}.",
        _scales_finding(trials),
        _skip_finding(trials),
        f"For reference, an integer 8-bit cache gives {kl['int8']:.2g} and e5m2 gives "
        f"{kl['e5m2']:.2g}. FP8 is not llama.cpp's Q8, which is an integer format.",
    ]


def _scales_finding(trials: pd.DataFrame) -> str:
    scales = trials[trials["study"] == "scales"].set_index("variant")
    plain, best = scales.iloc[0], scales.loc[[best_scales(trials)]].iloc[0]
    if best["label"] == plain["label"]:
        return (
            f"Calibration does not help: mean KL is {plain['mean_kl_nats']:.2g} without it, and "
            f"{scales['mean_kl_nats'].iloc[1:].min():.2g} at best with it."
        )
    return (
        f"Calibration helps: mean KL falls from {plain['mean_kl_nats']:.2g} to "
        f"{best['mean_kl_nats']:.2g} with {best['label']}."
    )


def _skip_finding(trials: pd.DataFrame) -> str:
    curve = trials[trials["study"] == "skip"].sort_values("skipped_layers")
    layer_count = int((trials["study"] == "layer").sum())
    few = curve[curve["skipped_layers"] <= max(1, layer_count // 4)]
    none, some = few.iloc[0], few.iloc[-1]
    removed = 1 - some["mean_kl_nats"] / max(none["mean_kl_nats"], 1e-12)
    lead = "Skipping layers helps" if removed >= _CONCENTRATED else "Skipping layers does little"
    return (
        f"{lead}: keeping the {some['skipped_layers']} most sensitive of {layer_count} in 16 bits "
        f"takes mean KL from {none['mean_kl_nats']:.2g} to {some['mean_kl_nats']:.2g}, for "
        f"{some['cache_share'] / none['cache_share'] - 1:.0%} more cache."
    )


def _percent(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.1 else f"{share:.0%}"
