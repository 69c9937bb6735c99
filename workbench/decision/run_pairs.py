"""Any two stored runs side by side, or the reason that they cannot be compared."""

import html
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.scores import Scores, common_prefix_length
from workbench.performance.analysis.latency import Point
from workbench.performance.analysis.speed_findings import load_words, merge_repeats, same_load
from workbench.quality.analysis.divergence import kl_lower_bound
from workbench.quality.analysis.intervals import mean_interval

_CONFIDENCE = 0.95
_SETTINGS = {
    "model": "Model",
    "variant": "Variant",
    "origin": "Origin",
    "device": "Device",
    "engine_version": "Engine version",
    "backend": "Attention backend",
    "resolved_kv_dtype": "KV dtype resolved",
    "scale_source": "Scales",
    "prefix_caching": "Prefix caching",
    "speculation": "Speculation",
    "enforce_eager": "Eager mode",
    "workload": "Workload",
}
_SPEED_FIGURES = {
    "output_tokens_per_s": "Output (tokens/s)",
    "ttft_p50_ms": "TTFT p50 (ms)",
    "tpot_p50_ms": "TPOT p50 (ms)",
    "itl_p50_ms": "ITL p50 (ms)",
}


@dataclass(frozen=True, eq=False)
class Side:
    """One run. `run` is its row, with its experiment's kind, model, device and workload."""

    run: dict[str, Any]
    # The rows of `outputs`, with each prompt's prompt_sha256 and its text as `prompt`.
    outputs: pd.DataFrame
    tokens: pd.DataFrame
    points: list[Point]


@dataclass(frozen=True, repr=False, eq=False)
class RunPair:
    comparable: bool
    # The answer in a sentence, or why there is none.
    summary: str
    differences: pd.DataFrame
    cautions: list[str] = field(default_factory=list)
    figures: pd.DataFrame = field(default_factory=pd.DataFrame)
    # For outputs: a row for each prompt that both ran, the most divergent first.
    prompts: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __repr__(self) -> str:
        return " ".join([self.summary, *self.cautions])

    def _repr_html_(self) -> str:
        tables = [t.to_html(index=False) for t in (self.figures, self.differences) if len(t)]
        return f"<p>{html.escape(repr(self))}</p>{''.join(tables)}"


def compare(first: Side, second: Side, same_model: bool) -> RunPair:
    differences = pd.DataFrame(
        [
            [label, _setting(first, key), _setting(second, key)]
            for key, label in _SETTINGS.items()
            if first.run[key] != second.run[key]
        ],
        columns=["Setting", "First", "Second"],
    )
    timed = [side.run["kind"] == "speed" for side in (first, second)]
    if first.run["run_id"] == second.run["run_id"]:
        return _refused("they are the same run", differences)
    if timed[0] != timed[1]:
        return _refused("one measured speed, and the other compared outputs", differences)
    if not same_model:
        models = f"{first.run['model']} and {second.run['model']}"
        return _refused(f"they ran different models, {models}", differences)
    return (_speeds if timed[0] else _outputs)(first, second, differences)


def _setting(side: Side, key: str) -> str:
    if key == "scale_source" and side.run["kv_dtype"] in PLAIN_DTYPES:
        return "not used"
    return "unknown" if side.run[key] is None else str(side.run[key])


def _refused(reason: str, differences: pd.DataFrame) -> RunPair:
    return RunPair(False, f"These runs are not comparable: {reason}.", differences)


def _cautions(first: Side, second: Side) -> list[str]:
    causes = ("model", "variant", "device", "engine_version", "backend")
    changed = [_SETTINGS[key] for key in causes if first.run[key] != second.run[key]]
    cautions = []
    if len(changed) > 1:
        listed = ", ".join(changed).lower()
        cautions.append(f"Several things differ ({listed}), so none alone explains a change.")
    if first.run["origin"] != second.run["origin"]:
        cautions.append(
            f"The first is {first.run['origin']} and the second {second.run['origin']}."
        )
    return cautions


def _speeds(first: Side, second: Side, differences: pd.DataFrame) -> RunPair:
    # A prefix hit skips prefill, so it is no repeat of the same load without one.
    ones, others = (
        merge_repeats(point for point in side.points if point["sweep"] != "prefix_hit")
        for side in (first, second)
    )
    rows = [
        [f"{load_words(one)}, {one['output_tokens']:,} out", label, one[key], other[key]]
        for one in ones
        for other in others
        if same_load(one, other)
        for key, label in _SPEED_FIGURES.items()
        if one[key] and other[key]
    ]
    if not rows:
        loads = [
            "; ".join(map(load_words, each[:3])) or "no finished load" for each in (ones, others)
        ]
        reason = "they share no load, in input length, output length and concurrency"
        return _refused(
            f"{reason}. The first ran {loads[0]}, and the second {loads[1]}", differences
        )
    figures = pd.DataFrame(rows, columns=["Load", "Figure", "First", "Second"])
    figures["Second / first"] = figures["Second"] / figures["First"]
    lead = figures["Figure"].iloc[0]
    ratios = figures.loc[figures["Figure"] == lead, "Second / first"]
    span = " to ".join(dict.fromkeys(f"{ratio:.2f}×" for ratio in (ratios.min(), ratios.max())))
    loads_in_words = "the 1 load" if len(ratios) == 1 else f"the {len(ratios)} loads"
    summary = (
        f"{lead} of the second run is {span} that of the first, on {loads_in_words} they share."
    )
    cautions = _cautions(first, second)
    if any(point["failed_requests"] for point in first.points + second.points):
        cautions.append("Some requests failed, and are left out of these figures.")
    return RunPair(True, summary, differences, cautions, figures)


def _outputs(first: Side, second: Side, differences: pd.DataFrame) -> RunPair:
    ones, others = (side.outputs.drop_duplicates("prompt_sha256") for side in (first, second))
    shared = ones.merge(others, on="prompt_sha256", suffixes=("", "_2"))
    if shared.empty:
        reason = "they have no prompt in common"
        if set(ones["prompt"]) & set(others["prompt"]):
            reason = (
                "their prompts read the same but became different tokens, through another "
                "tokenizer, chat template, system prompt or date in the template"
            )
        return _refused(reason, differences)
    for order, side in (("first", first), ("second", second)):
        if broken := int(side.tokens["kl_nats"].isna().sum()):
            reason = f"the {order} has no finite logprobs for {broken:,} of its tokens"
            return _refused(reason, differences)
    replays = [dict(iter(side.tokens.groupby("prompt_index"))) for side in (first, second)]
    prompts = pd.DataFrame(
        _one_prompt(row, replays[0][row["prompt_index"]], replays[1][row["prompt_index_2"]])
        for row in shared.to_dict("records")
    ).sort_values("mean_kl_nats", ascending=False, ignore_index=True)
    counts = prompts["compared_tokens"]
    kl = mean_interval(prompts["mean_kl_nats"] * counts, counts, _CONFIDENCE)
    bounds = f" ({kl.low:.2g} to {kl.high:.2g})" if kl.bounded else ""
    same = int(prompts["first_divergence"].isna().sum())
    summary = (
        f"The two runs wrote the same text for {same} of {len(prompts)} shared prompts. On "
        f"{counts.sum():,} tokens with the same context, their top tokens agree "
        f"{1 - prompts['flips'].sum() / counts.sum():.1%} of the time, and mean KL from the first "
        f"to the second is at least {kl.value:.2g}{bounds} nats."
    )
    cautions = _cautions(first, second)
    if len(shared) < max(len(ones), len(others)):
        cautions.append(
            f"The runs have {len(ones)} and {len(others)} prompts; only shared ones count."
        )
    if first.run["kl_method"] != second.run["kl_method"]:
        cautions.append(
            "One run's KL from its own baseline is exact, and the other's a lower bound."
        )
    figures = _own_figures(shared, replays)
    verdicts = (_setting(side, "verdict").replace("_", " ") for side in (first, second))
    figures.loc[len(figures)] = ["Verdict on all its prompts", *verdicts]
    return RunPair(True, summary, differences, cautions, figures, prompts)


def _one_prompt(row: dict[Any, Any], one: pd.DataFrame, other: pd.DataFrame) -> dict[str, Any]:
    """Each run scored its own baseline's text, so they compare only while those two agree."""
    agreed = common_prefix_length(one["token_id"].tolist(), other["token_id"].tolist())
    count = min(agreed + 1, len(one), len(other))
    ours, theirs = _scores(one.head(count)), _scores(other.head(count))
    # Where the texts split, the context is still the same but the scored token is not.
    theirs.logprobs[agreed:] = np.nan
    own_ids = list(row["token_ids"]), list(row["token_ids_2"])
    split = common_prefix_length(*own_ids)
    # An output that only ran out of its token budget has not diverged.
    endings = zip(own_ids, (row["finish_reason"], row["finish_reason_2"]), strict=True)
    cut = any(len(ids) == split and reason == "length" for ids, reason in endings)
    return {
        "prompt": row["prompt"],
        "mean_kl_nats": float(kl_lower_bound(ours, theirs).mean()),
        "flips": int((ours.top_ids[:, 0] != theirs.top_ids[:, 0]).sum()),
        "compared_tokens": count,
        "first_divergence": None if cut or own_ids[0] == own_ids[1] else split,
        "first_output": row["text"],
        "second_output": row["text_2"],
    }


def _scores(rows: pd.DataFrame) -> Scores:
    return Scores(
        rows["token_id"].tolist(),
        rows["logprob_nats"].to_numpy(np.float32, copy=True),
        np.stack(list(rows["top_ids"])),
        np.stack(list(rows["top_logprobs_nats"])),
    )


def _own_figures(shared: pd.DataFrame, replays: list[dict[Any, pd.DataFrame]]) -> pd.DataFrame:
    """Each run against its own baseline, on the shared prompts."""
    labels = ["Mean KL from its own baseline (nats)", "Its baseline's top token", "Right answers"]
    figures = {"Figure": [*labels, "Collapsed outputs"]}
    for name, suffix, replay in zip(("First", "Second"), ("", "_2"), replays, strict=True):
        tokens = pd.concat([replay[index] for index in shared[f"prompt_index{suffix}"]])
        checked = shared[f"correct{suffix}"].dropna()
        figures[name] = [
            f"{tokens['kl_nats'].mean():.2g}",
            f"{1 - tokens['flipped'].mean():.1%}",
            f"{checked.sum()} of {len(checked)}" if len(checked) else "none checked",
            f"{shared[f'collapse{suffix}'].count()} of {len(shared)}",
        ]
    return pd.DataFrame(figures)
