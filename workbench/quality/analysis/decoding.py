"""What a server really writes, scored under the baseline.

A replay is prefill. It never runs the decoding kernels or the CUDA graphs, where many reported
FP8 faults lie, so each reply is also judged as it was decoded.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.core.scores import Scores, common_prefix_length
from workbench.quality.analysis.divergence import decoded_overlap, kl_lower_bound
from workbench.quality.analysis.intervals import Interval, mean_interval, share_interval
from workbench.quality.analysis.margins import Margins

# How a prompt was sent: with others; with others again, for the prefix cache; or by itself.
Sent = Literal["first", "again", "alone"]
SENT_WORDS: dict[str, str] = {
    "first": "when first sent",
    "again": "when sent again",
    "alone": "when sent again, alone",
}

# A token is implausible when the baseline finds its own choice 20 times as likely.
_IMPLAUSIBLE_NATS = 3.0
# Sampling is meant to reach that far down, and further as the temperature rises.
_NATS_PER_DEGREE = 7.0
# Sound kernels write a lone implausible token now and then, but not several close together.
_ASTRAY_TOKENS, _ASTRAY_WITHIN_TOKENS = 3, 16


class Drift(NamedTuple):
    """How far some replies are from what the baseline would have written."""

    tokens: int
    kl_nats: Interval
    clear_flips: Interval
    agreement: Interval


class Astray(NamedTuple):
    """A reply that turned into text which the baseline finds implausible."""

    prompt_index: int
    sent: Sent
    position: int
    text: str  # from there on


@dataclass(frozen=True)
class Decoded:
    # Of a prompt that was sent more than once, the worst reply counts.
    overall: Drift
    by_sent: dict[str, Drift]
    astray: list[Astray]
    # Tokens for which this run gave no finite distribution.
    broken_tokens: int
    sampled: bool


def decoded_columns(own: Scores, baseline: Scores, rescored: Scores | None) -> dict[str, Any]:
    """One reply as columns of the `decoded_tokens` table.

    While the two texts agree, the baseline's decoded logprobs count. From there on, `rescored`
    does: the baseline's replay of this reply. Without it, the columns end where the texts part.
    """
    if not own.token_ids:
        nothing = {"position": [0], "token_id": [math.nan], "parts": [True], "kl_nats": [math.nan]}
        return nothing | {"shortfall_nats": [0.0], "top_shortfall_nats": [0.0]}
    agreed = common_prefix_length(own.token_ids, baseline.token_ids)
    shared = decoded_overlap(own, baseline)
    # Those of a sampled token are known even where it is in no list of top tokens.
    shared.logprobs[:agreed] = baseline.logprobs[:agreed]
    parts = [shared] if rescored is None else [shared.first(agreed), rescored.after(agreed)]
    compared = [
        _compared(under, own.after(start).first(len(under.token_ids)))
        for under, start in zip(parts, (0, agreed), strict=False)
    ]
    kl_nats, shortfall_nats, top_shortfall_nats = np.concatenate(compared, axis=1)
    positions = np.arange(len(kl_nats))
    return {
        "position": positions,
        "token_id": np.array(own.token_ids[: len(positions)], np.int32),
        "parts": positions == agreed,
        "kl_nats": kl_nats,
        "shortfall_nats": shortfall_nats,
        "top_shortfall_nats": top_shortfall_nats,
    }


def _compared(baseline: Scores, own: Scores) -> NDArray[np.float32]:
    best, last = baseline.top_logprobs[:, 0], baseline.top_logprobs[:, -1]
    listed = baseline.top_ids == own.top_ids[:, :1]
    # A token that the baseline does not list is at best as likely as the last that it does.
    of_top = np.where(listed.any(1), (baseline.top_logprobs * listed).sum(1), last)
    of_written = np.where(np.isnan(baseline.logprobs), last, baseline.logprobs)
    kl_nats = np.where(baseline.broken | own.broken, np.nan, kl_lower_bound(baseline, own))
    return np.stack([kl_nats, best - of_written, best - of_top])


def measure_decoded(
    tokens: pd.DataFrame, prompts: pd.DataFrame, margins: Margins, temperature: float
) -> Decoded:
    """From one run's rows of `decoded_tokens`."""
    tokens = tokens.sort_values(["prompt_index", "sent", "position"], ignore_index=True)
    limit_nats = max(_IMPLAUSIBLE_NATS, margins.near_tie_nats) + _NATS_PER_DEGREE * temperature
    implausible = tokens["shortfall_nats"] > limit_nats
    kl_nats, choice_nats = tokens["kl_nats"], tokens["top_shortfall_nats"]
    if not temperature:
        # A server may write a wrong token and still report sound logprobs.
        choice_nats = tokens["shortfall_nats"]
        kl_nats = kl_nats.clip(lower=choice_nats.where(implausible, 0))
    per_token = tokens[["prompt_index", "sent"]].assign(
        cluster=tokens["prompt_index"].map(prompts.set_index("prompt_index")["cluster"]),
        kl=kl_nats.astype(float),
        clear=choice_nats > margins.near_tie_nats,
        same=choice_nats == 0,
    )
    # To part from the baseline for a sensible token is normal.
    per_token = per_token[implausible | ~tokens["parts"] | kl_nats.isna()]
    replies = per_token.groupby(["prompt_index", "sent"], as_index=False)[["kl"]].mean()
    worst = replies.sort_values("kl", kind="stable").drop_duplicates("prompt_index", keep="last")
    level = margins.confidence
    # A first reply with no token is already counted, as an output that collapsed.
    empty = tokens["token_id"].isna() & (tokens["sent"] == "first")
    broken = tokens["kl_nats"].isna() & tokens["shortfall_nats"].notna() & ~empty
    return Decoded(
        overall=_drift(per_token.merge(worst[["prompt_index", "sent"]]), level),
        by_sent={
            sent: _drift(rows, level)
            for sent in SENT_WORDS
            if len(rows := per_token[per_token["sent"] == sent])
        },
        astray=_astray(tokens, implausible),
        broken_tokens=int(broken.sum()),
        sampled=bool(temperature),
    )


def _drift(per_token: pd.DataFrame, confidence: float) -> Drift:
    clusters = per_token.groupby("cluster")
    totals, counts = clusters[["kl", "clear", "same"]].sum(), clusters.size()
    kl_nats = mean_interval(totals["kl"], counts, confidence).not_negative()
    return Drift(
        len(per_token),
        # A mean of the tokens that are left would pass for a mean of them all.
        Interval(math.nan) if per_token["kl"].isna().any() else kl_nats,
        share_interval(totals["clear"], counts, confidence),
        share_interval(totals["same"], counts, confidence),
    )


def _astray(tokens: pd.DataFrame, implausible: "pd.Series[bool]") -> list[Astray]:
    """One for each prompt at most."""
    odd = tokens[implausible]
    later = odd.groupby(["prompt_index", "sent"])["position"].shift(1 - _ASTRAY_TOKENS)
    starts = odd[later - odd["position"] < _ASTRAY_WITHIN_TOKENS]
    starts = starts.sort_values("sent", key=lambda sent: sent != "first", kind="stable")
    found = []
    for at, row in starts.drop_duplicates("prompt_index").to_dict("index").items():
        near = tokens.iloc[at : at + _ASTRAY_WITHIN_TOKENS]  # type: ignore[operator]
        reply = near[(near["prompt_index"] == row["prompt_index"]) & (near["sent"] == row["sent"])]
        text = "".join(reply["text"])
        found.append(Astray(row["prompt_index"], row["sent"], row["position"], text))
    return found
