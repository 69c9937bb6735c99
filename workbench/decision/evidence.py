"""What is known beside the predictions. Every view of the decision reads the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.catalog import Model, checkpoint_of
from workbench.catalog.evidence_faults import KnownFault, known_faults
from workbench.catalog.evidence_scores import PublishedScore, published_scores
from workbench.core import notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.rows import VerdictRow
from workbench.core.variants import Variant
from workbench.core.words import called
from workbench.decision.published import Published, published_for
from workbench.decision.verdicts import Quality, quality_by_variant
from workbench.memory.faults import Circumstances, Finding, findings
from workbench.memory.logs.stored import StartupRow, failure_note
from workbench.memory.pairs import variant_of
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.memory.start import Start
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import SpeedComparison, compare_pairs


@dataclass(frozen=True)
class Evidence:
    timings: Sequence[TimedPoint] = ()
    verdicts: Sequence[VerdictRow] = ()
    startups: Sequence[StartupRow] = ()
    # Other people's, which ship with the workbench.
    faults: Sequence[KnownFault] = field(default_factory=known_faults, repr=False)
    scores: Sequence[PublishedScore] = field(default_factory=published_scores, repr=False)

    def published(
        self, model: Model, variant: Variant, baseline: Variant, tokens: int | None
    ) -> Published:
        return published_for(model, variant, baseline, tokens, self.scores, self.faults)

    def faults_under(self, server: Circumstances, covering: Quality | None) -> list[Finding]:
        """The known faults of a server. `covering` is a verdict whose scope it is in."""
        return [
            replace(each, reach="outranked") if covering and covering.outranks(each.fault) else each
            for each in findings(server, self.faults)
        ]

    def known_faults(self, server: Circumstances) -> list[Finding]:
        """For a view that has no variants of its own to weigh."""
        found = self.faults_under(server, None)
        if not (self.verdicts and server.gpu and server.version and any(e.warns for e in found)):
            return found
        setup = Setup(server.model, server.gpu, server.flags, server.version)
        if server.backend:
            setup = setup.with_flags(attention_backend=server.backend)
        comparison = _compared(setup, server.tokens)
        own = self.qualities(comparison).get(comparison.name_of(variant_of(setup)) or "")
        return self.faults_under(server, own if own and not own.untested(comparison) else None)

    def faults_of(self, plan: Start) -> list[Finding]:
        return self.known_faults(Circumstances.of(plan.setup, plan.max_model_len))

    def qualities(self, comparison: SpeedComparison) -> dict[str, Quality]:
        """The stored verdict that counts for each variant."""
        checkpoint = checkpoint_of(comparison.setup.model)
        return quality_by_variant(comparison, checkpoint, self.verdicts)

    def failed_start(self, **subjects: Setup | None) -> Note | None:
        """How the first of these set-ups that has a stored crash failed."""
        found = (failure_note(s, self.startups, name) for name, s in subjects.items() if s)
        return next(filter(None, found), None)

    def allows(self, asked: Setup, suggested: Setup) -> bool:
        """Whether a change may be suggested: it has not crashed, and your verdicts allow it."""
        same_precision = variant_of(suggested) == variant_of(asked)
        crashed = self.failed_start(this=suggested)
        return not crashed and (same_precision or not self.quality_warnings(suggested))

    def quality_warnings(self, setup: Setup) -> list[Note]:
        """That this set-up's precision is ruled out, for a view that has no load of its own."""
        if not any(row["verdict"] == "degraded" for row in self.verdicts):
            return []
        comparison = _compared(setup, None)
        name = comparison.name_of(variant_of(setup))
        if not (name and (why := fault(name, comparison, self.qualities(comparison)))):
            return []
        template = "Your own results rule out {pair} here: {why}."
        return [
            notes.warning("known_fault", template, pair=called(name, comparison.baseline), why=why)
        ]


def _compared(setup: Setup, tokens: int | None) -> SpeedComparison:
    """Its pairs, under one request of this length or else of the longest that it takes."""
    # No speed is asked for, so a card of unknown bandwidth may have any.
    timed = replace(setup, gpu=replace(setup.gpu, bandwidth_gb_s=1))
    return compare_pairs(timed, Load(max((tokens or Plan(setup).max_model_len) - 1, 1), 1))


def fault(name: str, comparison: SpeedComparison, qualities: dict[str, Quality]) -> Note | None:
    """A pair is out if it was degraded, or if half of it was and no pass of its own holds here."""
    if own := qualities.get(name):
        if own.verdict == "degraded":
            return degraded(own)
        if own.verdict == "within_margin" and not own.untested(comparison):
            return None
    pair, base = comparison.variants[name], comparison.variants[comparison.baseline]
    for half in (base.changed(weights=pair.weights), pair.changed(weights=base.weights)):
        found = qualities.get(comparison.name_of(half) or "")
        if found and found.verdict == "degraded":
            return notes.warning(
                "ruled_out.degraded_half",
                "it includes {half:words} ({half}), which was {verdict}",
                half=found.variant,
                verdict=verdict_words(found),
            )
    return None


def degraded(quality: Quality) -> Note:
    return notes.warning("ruled_out.degraded", "it was {verdict}", verdict=verdict_words(quality))


def verdict_words(quality: Quality) -> str:
    verdict = quality.verdict.replace("_", " ")
    return f"{verdict} ({quality.origin}, experiment {quality.experiment_id})"
