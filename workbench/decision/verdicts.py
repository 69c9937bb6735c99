"""Which stored quality verdicts speak to a question, and how far they reach."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench import catalog
from workbench.catalog import Gpu
from workbench.catalog.evidence_faults import KnownFault
from workbench.core import notes
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId, checkpoint_that_ran
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.core.releases import Version
from workbench.core.rows import RunRow, VerdictName, VerdictRow
from workbench.core.variants import Variant, parse_variant
from workbench.core.words import listed
from workbench.memory.backends import generation
from workbench.memory.faults import covers_card
from workbench.performance.analysis.matching import release_of
from workbench.performance.predict.comparison import SpeedComparison

# A pass is taken to hold up to this multiple of the longest context that it tested.
CONTEXT_REACH = 2
WORST_FIRST = ("degraded", "within_margin", "inconclusive")


@dataclass(frozen=True)
class Quality:
    """A verdict, and the scope in which it was reached."""

    verdict: VerdictName
    origin: Origin
    experiment_id: str
    variant: str  # its name in the question's comparison
    context_tokens: int | None  # the longest that was tested
    release: Version | None  # of vLLM; None when unknown or emulated
    backend: str | None  # the attention backend; None when unknown or emulated
    gpu: Gpu | None  # None when unknown or emulated
    replay_only: bool = False  # it was stored before decoding was checked
    reply_tokens: int | None = None  # the longest that was tested
    eager: bool = False  # it ran without CUDA graphs

    def outranks(self, fault: KnownFault) -> bool:
        """It is a measured pass that would have shown this fault, had the fault been there."""
        shown = {"online_fp8", "every_layer", "warmup_scales", *["cuda_graphs"] * (not self.eager)}
        return (
            self.verdict == "within_margin"
            and self.origin != "emulated"
            and fault.kind in ("wrong_output", "crash")
            # A verdict records no other settings, such as speculation.
            and set(fault.settings) <= shown
            and (self.gpu is None or covers_card(fault, self.gpu))
            and (self.context_tokens or 0) > fault.past_tokens
            and (self.reply_tokens is None or self.reply_tokens > fault.past_reply_tokens)
        )

    def untested(self, comparison: SpeedComparison) -> list[Note]:
        """Where the question goes beyond this verdict. With any such gap, it is only a hint.

        Each note has the value `where`, which completes "a quality run …".
        """
        gaps = []
        if (total_len := comparison.load.total_len) > CONTEXT_REACH * (self.context_tokens or 0):
            longest = f"{self.context_tokens:,} tokens" if self.context_tokens else "unknown"
            tested = f"the longest context tested is {longest}"
            gaps.append(_gap("context", f"at {total_len:,} tokens", tested))
        if self.origin != "emulated" and self.release is None:
            where = f"on vLLM {comparison.setup.version}"
            gaps.append(_gap("release", where, "the verdict comes from an unknown release"))
        if self.replay_only:
            tested = "the verdict was stored before decoding was checked"
            gaps.append(_gap("decoding", "with decoding included", tested))
        return gaps + self.other_kernels(comparison)

    def other_kernels(self, comparison: SpeedComparison) -> list[Note]:
        """How the question's release, backend and FP8 arithmetic are known to differ."""
        variant, setup = comparison.variants[self.variant], comparison.setup
        backend = comparison.rooflines[self.variant].plan.settings.backend
        gaps = []
        if self.release not in (None, setup.version):
            tested = f"the verdict comes from vLLM {self.release}"
            gaps.append(_gap("release", f"on vLLM {setup.version}", tested))
        if self.backend not in (None, backend):
            gaps.append(_gap("backend", f"on {backend}", f"the verdict comes from {self.backend}"))
        asked = _computed_in_fp8(variant, setup.gpu, backend)
        if self.origin == "emulated":
            # It rounds a matrix's inputs as a card with FP8 does, and has no attention kernel.
            ran, asked = {_PRODUCTS} if variant.weights == "fp8" else set(), asked - {_ATTENTION}
        elif self.gpu:
            # What the backend alone changes has been said above.
            ran = _computed_in_fp8(variant, self.gpu, backend)
        else:
            ran = asked
        if ran != asked:
            source = f"the {self.gpu.name}" if self.gpu else "the emulation"
            tested = f"it computes {_in_words(asked)} in FP8, and {source} {_in_words(ran)}"
            gaps.append(_gap("arithmetic", f"on the {setup.gpu.name}", tested))
        return gaps

    @property
    def assumed(self) -> list[Note]:
        """What a measured verdict does not record, and is taken to be as in the question."""
        known = {"attention backend": self.backend, "GPU": self.gpu}
        unknown = tuple(name for name, value in known.items() if value is None)
        if self.origin == "emulated" or not unknown:
            return []
        return [
            notes.info(
                "quality_assumed",
                "The verdict does not record its {unknown:and}. It is taken to hold for this one.",
                unknown=unknown,
            )
        ]


def _gap(case: str, where: str, tested: str) -> Note:
    key = f"quality_untested.{case}"
    return notes.info(key, "Its quality {where}: {tested}.", where=where, tested=tested)


_PRODUCTS, _ATTENTION = "matrix products", "attention"


def _computed_in_fp8(variant: Variant, gpu: Gpu, backend: str) -> set[str]:
    """Elsewhere FP8 is only storage. Source: where vLLM's backends quantize the query."""
    if not gpu.has_fp8:
        return set()
    rounds_query = "TRITON" in backend or generation(gpu) in (9, 10)
    parts = {_PRODUCTS: variant.weights == "fp8", _ATTENTION: variant.kv == "fp8" and rounds_query}
    return {part for part, in_fp8 in parts.items() if in_fp8}


def _in_words(parts: set[str]) -> str:
    return listed(sorted(parts)) or "nothing"


def quality_by_variant(
    comparison: SpeedComparison, checkpoint: ModelId, verdicts: Iterable[VerdictRow]
) -> dict[str, Quality]:
    """One degraded run outweighs any number of passes: it found prompts that break.

    That holds for the kernels that it ran on, and on others it is left out. Of several passes,
    the one that leaves least of this question untested counts.
    """
    found = [each for row in verdicts if (each := _quality(row, comparison, checkpoint))]
    failed = {_kernels(each) for each in found if each.verdict == "degraded"}

    def counts(quality: Quality) -> bool:
        elsewhere = bool(quality.other_kernels(comparison))
        return not (elsewhere and _kernels(quality) in failed)

    def rank(quality: Quality) -> tuple[int, int]:
        return WORST_FIRST.index(quality.verdict), len(quality.untested(comparison))

    best: dict[str, Quality] = {}
    for quality in sorted(filter(counts, found), key=rank):
        best.setdefault(quality.variant, quality)
    return best


def _kernels(quality: Quality) -> tuple[object, ...]:
    return quality.variant, quality.origin, quality.release, quality.backend, quality.gpu


def _quality(row: VerdictRow, comparison: SpeedComparison, checkpoint: ModelId) -> Quality | None:
    """The row's verdict, if it is about one of the question's variants."""
    variant, baseline = parse_variant(row["variant"]), parse_variant(row["baseline"])
    # Beside a baseline with a checkpoint of its own, the experiment may be named after that.
    shared = (baseline.model and row["served_model"]) or row["model"]
    if not _is(checkpoint, checkpoint_that_ran(variant.model or shared, row["served_model"])):
        return None
    degraded, against = row["verdict"] == "degraded", baseline.model or row["model"]
    served = comparison.as_served(variant.changed(model=None, backend=None))
    if _is(checkpoint, against):
        baseline = comparison.as_served(baseline.changed(model=None, backend=None))
        unquantized = ("fp32", "fp16", comparison.variants[comparison.baseline].weights)
        # A pass against an already quantized baseline leaves that baseline's own loss unknown.
        exact = not baseline.kv_quantized and baseline.weights in unquantized
        counts = served != baseline and (exact or degraded)
    else:
        counts = _counts_across(checkpoint, variant, baseline, ModelId.parse(against), degraded)
    name = comparison.name_of(served)
    if not (counts and name):
        return None
    tokens, reply_tokens = row["context_tokens"], row.get("reply_tokens")
    return quality_of_run(name, row["verdict"], row, tokens, row["device"], reply_tokens)


def quality_of_run(
    name: str,
    verdict: VerdictName,
    run: RunRow | VerdictRow,
    context_tokens: int | None,
    device: str | None,
    reply_tokens: int | None = None,
) -> Quality:
    measured = run["origin"] != "emulated"
    return Quality(
        verdict,
        run["origin"],
        run["experiment_id"],
        name,
        context_tokens,
        release=release_of(run["engine_version"]) if measured else None,
        backend=run["backend"] if measured else None,
        gpu=_card(device) if measured else None,
        replay_only=bool(run["replay_only"]),
        reply_tokens=reply_tokens,
        eager=bool(run.get("enforce_eager")),
    )


def _card(device: str | None) -> Gpu | None:
    try:
        return catalog.find_gpu(device) if device else None
    except InputError:
        return None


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
