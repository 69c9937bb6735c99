"""Which stored quality verdicts speak to a question, and how far they reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from workbench import catalog
from workbench.core import notes
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.model_id import ModelId, checkpoint_that_ran
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.core.releases import Version
from workbench.core.rows import VerdictName
from workbench.core.variants import Variant, parse_variant
from workbench.performance.analysis.matching import release_of
from workbench.performance.predict.comparison import SpeedComparison

# A pass is taken to hold up to this multiple of the longest context that it tested.
CONTEXT_REACH = 2
_WORST_FIRST = ("degraded", "within_margin", "inconclusive")


class VerdictRow(TypedDict):
    """A run's verdict against the baseline of its experiment."""

    experiment_id: str
    model: str
    served_model: str | None
    baseline: str
    variant: str
    verdict: VerdictName
    origin: Origin
    engine_version: str | None
    context_tokens: int | None  # the longest that was tested


@dataclass(frozen=True)
class Quality:
    verdict: VerdictName
    origin: Origin
    experiment_id: str
    context_tokens: int | None  # the longest that was tested
    release: Version | None  # of vLLM; None when unknown or emulated

    def untested(self, comparison: SpeedComparison) -> list[Note]:
        """Where the question goes beyond this verdict, each with what was tested instead."""
        total_len, version = comparison.load.total_len, comparison.setup.version
        gaps = []
        if total_len > CONTEXT_REACH * (self.context_tokens or 0):
            tested = self.context_tokens
            gaps.append(notes.info("quality_untested.context", asked=total_len, tested=tested))
        if self.origin != "emulated" and self.release != version:
            gaps.append(notes.info("quality_untested.release", asked=version, tested=self.release))
        return gaps


def quality_by_variant(
    comparison: SpeedComparison, checkpoint: ModelId, verdicts: Iterable[VerdictRow]
) -> dict[str, Quality]:
    """One degraded run outweighs any number of passes: it found prompts that break.

    That holds for the release that it was measured on, since kernels get fixed. Of several
    passes, the one that leaves least of this question untested counts.
    """
    unquantized = ("fp32", "fp16", comparison.variants[comparison.baseline].weights)
    found: dict[str, list[Quality]] = {}
    for row in verdicts:
        variant, baseline = parse_variant(row["variant"]), parse_variant(row["baseline"])
        # Beside a baseline with a checkpoint of its own, the experiment may be named after that.
        shared = (baseline.model and row["served_model"]) or row["model"]
        if not _is(checkpoint, checkpoint_that_ran(variant.model or shared, row["served_model"])):
            continue
        degraded, against = row["verdict"] == "degraded", baseline.model or row["model"]
        served = comparison.as_served(variant.changed(model=None))
        if _is(checkpoint, against):
            baseline = comparison.as_served(baseline.changed(model=None))
            # A pass against an already quantized baseline leaves that baseline's own loss unknown.
            exact = not baseline.kv_quantized and baseline.weights in unquantized
            counts = served != baseline and (exact or degraded)
        else:
            counts = _counts_across(checkpoint, variant, baseline, ModelId.parse(against), degraded)
        release = None if row["origin"] == "emulated" else release_of(row["engine_version"])
        if degraded and release not in (None, comparison.setup.version):
            continue
        if counts and (name := comparison.name_of(served)):
            scope = row["context_tokens"], release
            quality = Quality(row["verdict"], row["origin"], row["experiment_id"], *scope)
            found.setdefault(name, []).append(quality)

    def rank(quality: Quality) -> tuple[int, int]:
        return _WORST_FIRST.index(quality.verdict), len(quality.untested(comparison))

    return {name: min(each, key=rank) for name, each in found.items()}


def _counts_across(
    checkpoint: ModelId, variant: Variant, baseline: Variant, against: ModelId, degraded: bool
) -> bool:
    """Against another checkpoint. To differ from another model altogether is no fault."""
    related = checkpoint.same_source(against)
    if degraded:
        return related
    plain = baseline.weights in ("auto", *PLAIN_DTYPES) and not baseline.kv_quantized
    return plain and not against.quantized and (related or variant.model is not None)


def _is(checkpoint: ModelId, name: str) -> bool:
    """Another tuning of the same shape can take FP8 quite differently."""
    stored = ModelId.parse(catalog.catalogue_name(name) or name)
    if stored.on_hub and checkpoint.on_hub:
        return stored.same_checkpoint(checkpoint)
    # A folder may be called anything, so only its whole path tells.
    return stored.name == checkpoint.name
