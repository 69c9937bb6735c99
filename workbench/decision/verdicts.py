"""Which stored quality verdicts speak to a question, and how far they reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from workbench import catalog
from workbench.core import notes
from workbench.core.model_id import ModelId, model_that_ran
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.core.releases import Version
from workbench.core.rows import VerdictName
from workbench.core.variants import parse_variant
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

    Of several passes, the one that leaves least of this question untested counts.
    """
    unquantized = ("fp32", "fp16", comparison.variants[comparison.baseline].weights)
    found: dict[str, list[Quality]] = {}
    for row in verdicts:
        ran = model_that_ran(row["model"], row["served_model"])
        if not (_is(checkpoint, row["model"]) and _is(checkpoint, ran)):
            continue
        variant = comparison.as_served(parse_variant(row["variant"]))
        baseline = comparison.as_served(parse_variant(row["baseline"]))
        # A pass against an already quantized baseline leaves that baseline's own loss unknown.
        exact = not baseline.kv_quantized and baseline.weights in unquantized
        name = comparison.name_of(variant)
        if name and variant != baseline and (exact or row["verdict"] == "degraded"):
            scope = row["context_tokens"], release_of(row["engine_version"])
            quality = Quality(row["verdict"], row["origin"], row["experiment_id"], *scope)
            found.setdefault(name, []).append(quality)

    def rank(quality: Quality) -> tuple[int, int]:
        return _WORST_FIRST.index(quality.verdict), len(quality.untested(comparison))

    return {name: min(each, key=rank) for name, each in found.items()}


def _is(checkpoint: ModelId, name: str) -> bool:
    """Another tuning of the same shape can take FP8 quite differently."""
    stored = ModelId.parse(catalog.catalogue_name(name) or name)
    if stored.on_hub and checkpoint.on_hub:
        return stored.same_checkpoint(checkpoint)
    # A folder may be called anything, so only its whole path tells.
    return stored.name == checkpoint.name
