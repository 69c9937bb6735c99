"""The recommendation, from predictions and from what is stored about the same model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench import catalog, store
from workbench.api.measurements import release_of, stored_points, timed_at
from workbench.api.memory import ModelReference
from workbench.api.speed import speed_setup
from workbench.catalog import Gpu, Model
from workbench.core.load import DEFAULT_ACCEPTANCE_RATE, Load
from workbench.core.model_id import model_that_ran
from workbench.core.rows import records
from workbench.core.variants import Variant, parse_variant
from workbench.decision.recommendation import Quality, Recommendation, choose
from workbench.memory.setup import Setup
from workbench.performance.analysis.latency import Point
from workbench.performance.predict.comparison import SpeedComparison, compare_pairs

_VERDICTS = """
SELECT e.model, e.variants[1] AS baseline, r.variant, r.verdict, r.origin, experiment_id,
    r.engine_version, r.served_model, context_tokens
FROM runs r JOIN experiments e USING (experiment_id)
LEFT JOIN (
    SELECT run_id, max(context_tokens) AS context_tokens FROM tokens GROUP BY run_id
) USING (run_id)
WHERE r.position > 0 AND r.verdict IS NOT NULL
ORDER BY r.origin = 'measured' DESC, r.created_at DESC
"""
_WORST_FIRST = ("degraded", "within_margin", "inconclusive")


def recommend(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    input_len: int,
    output_len: int,
    concurrency: int = 1,
    priority: str = "throughput",
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE,
    **options: Any,
) -> Recommendation:
    """Which weights × cache pair to serve. `priority` is `ttft`, `tpot` or `throughput`."""
    load = Load(input_len, output_len, concurrency, acceptance_rate)
    return recommend_for(speed_setup(model, gpu, **options), load, priority)


def recommend_for(
    setup: Setup,
    load: Load,
    priority: str,
    stored: tuple[list[Point], list[dict[str, Any]]] | None = None,
) -> Recommendation:
    """`stored` is `(stored_points(), stored_verdicts())`, for a caller that has them already."""
    points, verdicts = stored or (stored_points(), stored_verdicts())
    comparison = compare_pairs(setup, load)
    return choose(
        comparison, priority, _quality(comparison, verdicts), timed_at(comparison, points)
    )


def stored_verdicts() -> list[dict[str, Any]]:
    return records(store.query(_VERDICTS))


def _quality(comparison: SpeedComparison, verdicts: list[dict[str, Any]]) -> dict[str, Quality]:
    """One degraded run outweighs any number of passes: it found prompts that break.

    Of several passes, the one that leaves least of this question untested counts.
    """
    model, reference = comparison.setup.model, parse_variant(comparison.baseline)
    names = {parse_variant(name): name for name in comparison.rooflines}
    found: dict[str, list[Quality]] = {}
    for row in verdicts:
        ran = model_that_ran(row["model"], row["served_model"])
        if not (_same_model(row["model"], model) and _same_model(ran, model)):
            continue
        variant, baseline = (_plain_scales(row[key], model) for key in ("variant", "baseline"))
        # A pass against an already quantized baseline leaves that baseline's own loss unknown.
        exact = not baseline.kv_quantized and baseline.weights in (
            "fp32",
            "fp16",
            reference.weights,
        )
        if variant in names and variant != baseline and (exact or row["verdict"] == "degraded"):
            scope = row["context_tokens"], release_of(row["engine_version"])
            quality = Quality(row["verdict"], row["origin"], row["experiment_id"], *scope)
            found.setdefault(names[variant], []).append(quality)

    def rank(quality: Quality) -> tuple[int, int]:
        return _WORST_FIRST.index(quality.verdict), len(quality.untested(comparison))

    return {name: min(each, key=rank) for name, each in found.items()}


def _plain_scales(name: str, model: Model) -> Variant:
    """As this checkpoint runs it. Without scales of its own, `scales=none` changes nothing."""
    variant = parse_variant(name).on_checkpoint(model.checkpoint_quantization)
    unscaled = variant.scales == 1 and not model.checkpoint_kv_fp8
    return replace(variant, scales=None) if unscaled else variant


def _same_model(name: str, model: Model) -> bool:
    """The same checkpoint. Another tuning of the same shape can take FP8 quite differently."""
    # An experiment stores a folder by its absolute path.
    known = {each.lower() for each in (model.name, model.hf_id or str(Path(model.name).resolve()))}
    return (catalog.catalogue_name(name) or name).lower() in known
