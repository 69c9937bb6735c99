"""Where an FP8 cache's error comes from, and a recipe that is confirmed on other prompts."""

import math
from dataclasses import dataclass, field, replace
from typing import TypedDict

import pandas as pd

from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.variants import Variant
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.ranges import RangeCounter
from workbench.quality.analysis.divergence import token_columns
from workbench.quality.analysis.intervals import mean_interval
from workbench.quality.analysis.recipe import best_scales, best_skip, choosing_count
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.passes import UNITS_PER_CASE, Outcome, Passes
from workbench.quality.measure.runner import Prepared, compare, prepare
from workbench.quality.spec import QualitySpec

_FEWEST_PROMPTS = 4
_SKIPPED_SHARES = (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2)
# Each trial's `scales` and `granularity`, simplest first.
_SCALES = {
    "default scales": (None, "tensor"),
    "calibrated scales": ("dataset", "tensor"),
    "calibrated scales for each head": ("dataset", "head"),
}


class TrialRow(TypedDict):
    """A trial's columns of the `cache_trials` table."""

    study: str
    label: str
    variant: str
    layer: int | None
    skipped_layers: int
    cache_share: float
    mean_kl_nats: float
    kl_high_nats: float
    clear_flip_share: float


def run_diagnosis(
    experiment_id: str, spec: QualitySpec, engine: TorchEngine, progress: Progress, kept: Kept
) -> None:
    """The first variant is the baseline, and the second the FP8 cache to study."""
    baseline, studied = _two_variants(spec)
    choosing, confirming = _split(prepare(spec, engine, progress))
    layers = engine.blueprint.attention_layers
    skipped_counts = sorted(
        {math.ceil(share * len(layers)) for share in _SKIPPED_SHARES} - {len(layers)}
    )
    replays = len(layers) + len(skipped_counts) + len(_SCALES) + 4
    progress.expect(len(choosing.cases) * (replays + UNITS_PER_CASE))
    progress.expect(len(confirming.cases) * UNITS_PER_CASE * 3)

    trials = _Trials(spec, engine, choosing, progress, kept)
    trials.start(baseline)
    ranges = trials.ranges(studied)
    for part in ("keys", "values"):
        trials.add("part", f"{part} only", studied.changed(only=part))
    # The kernel's way of rounding is no choice of the user's, so every FP8 trial keeps it.
    trials.add("format", "int8", baseline.changed(kv="int8"))
    e5m2 = studied.changed(kv="fp8_e5m2", scales=None, granularity="tensor", query=None)
    trials.add("format", "e5m2", e5m2)
    by_name = {}
    for label, (scales, granularity) in _SCALES.items():
        variant = studied.changed(scales=scales, granularity=granularity)
        by_name[variant.name] = variant
        trials.add("scales", label, variant)
    scaled = by_name[best_scales(trials.table())]
    for layer in layers:
        others = frozenset(layers) - {layer}
        trials.add("layer", f"layer {layer}", scaled.changed(skip=others), layer)
    by_layer = trials.table().query("study == 'layer'").sort_values("mean_kl_nats", ascending=False)
    for count in skipped_counts:
        worst = by_layer["layer"].astype(int).tolist()[:count]
        trials.add("skip", f"{count} layers skipped", scaled.changed(skip=frozenset(worst)))

    table = trials.table()
    recipe = best_skip(table, spec.margins)
    table["chosen"] = (table["study"] == "skip") & (table["variant"] == recipe)
    variants = list(dict.fromkeys([baseline.name, studied.name, recipe]))
    findings = {"cache_trials": table, "cache_ranges": ranges}
    compare(
        experiment_id,
        spec.model_copy(update={"variants": variants}),
        engine,
        confirming,
        progress,
        kept,
        {name: rows.assign(experiment_id=experiment_id) for name, rows in findings.items()},
    )


@dataclass
class _Trials:
    spec: QualitySpec
    engine: TorchEngine
    workload: Prepared
    progress: Progress
    kept: Kept
    baseline: list[Outcome] = field(default_factory=list)
    rows: list[TrialRow] = field(default_factory=list)

    def start(self, baseline: Variant) -> None:
        batches = self._passes(baseline, baseline.name).baseline()
        outcomes = {index: outcome for batch in batches for index, outcome in batch.items()}
        self.baseline = [outcomes[index] for index in sorted(outcomes)]
        self.rows = self.kept.value("trials") or []

    def ranges(self, variant: Variant) -> pd.DataFrame:
        counter = RangeCounter(self.engine.rounding(variant, self.workload.needs, self.progress))
        pairs = zip(self.workload.cases, self.baseline, strict=True)
        sequences = [case.token_ids + outcome.reference.token_ids for case, outcome in pairs]
        self.engine.watch(variant, sequences, counter, self.progress)
        return counter.table()

    def add(self, study: str, label: str, variant: Variant, layer: int | None = None) -> None:
        if any((row["study"], row["label"]) == (study, label) for row in self.rows):
            self.progress.expect(-len(self.workload.cases))
            return
        margins = self.spec.margins
        replays = self._passes(variant, label).replays(self.baseline)
        tokens = pd.concat(
            pd.DataFrame(token_columns(outcome.reference, scores)).assign(cluster=case.cluster)
            for case, outcome, scores in zip(
                self.workload.cases, self.baseline, replays, strict=True
            )
        )
        by_cluster = tokens.groupby("cluster")["kl_nats"]
        kl = mean_interval(by_cluster.sum(), by_cluster.count(), margins.confidence)
        clear = tokens["flipped"] & (tokens["baseline_margin_nats"] > margins.near_tie_nats)
        rounded_share = 1 - len(variant.skip) / len(self.engine.blueprint.attention_layers)
        self.rows.append(
            {
                "study": study,
                "label": label,
                "variant": variant.name,
                "layer": layer,
                "skipped_layers": len(variant.skip),
                "cache_share": 1 - rounded_share * (0.25 if variant.only else 0.5),
                "mean_kl_nats": kl.value,
                "kl_high_nats": kl.high,
                "clear_flip_share": float(clear.mean()),
            }
        )
        self.kept.keep_value("trials", self.rows)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows).astype({"layer": "Int32"})

    def _passes(self, variant: Variant, label: str) -> Passes:
        session = self.engine.open(variant, self.workload.needs, self.progress)
        return Passes(session, label, self.workload.cases, self.spec.max_tokens, self.progress)


def _two_variants(spec: QualitySpec) -> tuple[Variant, Variant]:
    baseline, studied = spec.parsed_variants[0], spec.parsed_variants[:2][-1]
    alike = baseline.weights == studied.weights and not baseline.kv_quantized
    if not alike or studied.kv != "fp8" or studied.skip or studied.only:
        raise InputError(
            "A diagnosis takes a baseline and the same weights with a whole fp8 cache, "
            "such as bf16/bf16 and bf16/fp8."
        )
    return baseline, studied


def _split(workload: Prepared) -> tuple[Prepared, Prepared]:
    clusters = sorted({case.cluster for case in workload.cases})
    if len(clusters) < _FEWEST_PROMPTS:
        raise InputError(
            f"A diagnosis needs at least {_FEWEST_PROMPTS} different prompts, and 24 to approve a "
            "recipe: half choose it, and the others confirm it."
        )
    # Evenly spread, since files often group their prompts by task or language.
    count = choosing_count(len(clusters))
    choosing = {clusters[index * len(clusters) // count] for index in range(count)}
    return (
        replace(workload, cases=[case for case in workload.cases if case.cluster in choosing]),
        replace(workload, cases=[case for case in workload.cases if case.cluster not in choosing]),
    )
