"""Predicted speed."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Unpack

from workbench.api.advice import ask
from workbench.api.evidence import evidence_if_readable
from workbench.api.memory import ModelReference
from workbench.catalog import Gpu
from workbench.core import notes
from workbench.core.fields import takes_options
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.setup_options import ForMemory, ForSpeed, SpeedOptions
from workbench.core.words import continued
from workbench.memory.faults import Circumstances
from workbench.performance.analysis.own_timings import corrected
from workbench.performance.predict.comparison import SpeedComparison, compare_caches
from workbench.performance.predict.ranges import thin_evidence
from workbench.performance.predict.speed import Speed
from workbench.performance.predict.speed_advice import wide_ranges
from workbench.views.document.blocks import Document
from workbench.views.document.shown import Shown
from workbench.views.performance.prediction import prediction_document

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class SpeedPrediction(Shown, Speed):
    """One set-up's figures. `comparison` holds them for a plain and for an FP8 cache."""

    variant: str
    comparison: SpeedComparison
    stored_notes: tuple[Note, ...] = ()  # what known faults and stored results say against it

    @property
    def warning_notes(self) -> list[Note]:
        roofline = self.comparison.rooflines[self.variant]
        found = [*self.stored_notes, *self.comparison.advice_notes([self.variant])]
        if roofline.plan.verdict == "fails":
            found.append(
                notes.stop(
                    "speed_would_not_start",
                    "vLLM would not start. {problem}",
                    problem=roofline.plan.problems[0],
                )
            )
        if wide := wide_ranges(thin_evidence(roofline)):
            found.append(wide)
        return found

    @property
    def warnings(self) -> list[str]:
        return [note.text for note in self.warning_notes]

    @property
    def answers(self) -> list[str]:
        """Where an FP8 cache starts to pay."""
        comparison = self.comparison
        other, input_len = comparison.others[0], comparison.load.input_len
        break_even = comparison.break_even(other).note(other, comparison.baseline)
        return [
            f"For one request, {continued(break_even)}",
            f"At {input_len:,} tokens in, {continued(comparison.tradeoff(other).note(other))}",
        ]

    def to_frame(self) -> "pd.DataFrame":
        """The figures with a plain and with a quantized cache, a row for each."""
        import pandas as pd

        return pd.DataFrame(
            {"variant": name, "origin": "predicted", **asdict(each), "fits": each.fits}
            for name, each in self.comparison.speeds.items()
        ).drop(columns="ranges")

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench speed --json` prints."""
        comparison, setup = self.comparison, self.comparison.setup
        other = comparison.others[0]
        break_even = comparison.break_even(other)
        correction = comparison.rooflines[self.variant].correction
        return {
            "origin": "predicted",
            "model": setup.model.name,
            "gpu": setup.gpu.name,
            "variant": self.variant,
            **asdict(comparison.speeds[self.variant]),
            "fits": self.fits,
            "correction": correction and correction._asdict(),
            "peak_bandwidth_gb_s": setup.gpu.bandwidth_gb_s,
            "fp8_cache_break_even_tokens": break_even.tokens,
            "fp8_cache_break_even_range_tokens": break_even.interval_tokens,
            "fp8_cache_payback_output_tokens": comparison.tradeoff(other).payback_output_tokens,
            "warnings": self.warnings,
        }

    def document(self) -> Document:
        return prediction_document(self.comparison, self.variant, self.answers, self.warnings)


@takes_options(Load, ForMemory, ForSpeed)
def speed(
    model: ModelReference, gpu: str | Gpu | None = None, **options: Unpack[SpeedOptions]
) -> SpeedPrediction:
    """Predict latency and throughput under a load. It needs no GPU.

    Args:
        model: A catalogue name, a Hugging Face id, a folder or a config.json.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        **options: vLLM's flags too, such as `kv_cache_dtype="fp8"`.

    Returns:
        The figures of the set-up as given, and where an FP8 cache starts to pay.

    Raises:
        InputError: A name or a value is not understood, or the card's bandwidth is unknown.
    """
    question, evidence = ask(model, [gpu], Goal(), options), evidence_if_readable()
    [setup], load = question.setups, question.load
    assert load
    variant, comparison = compare_caches(setup, load)
    comparison = corrected(comparison, evidence.timings if question.own_timings else ())
    crash = evidence.failed_start(this=comparison.rooflines[variant.name].plan.setup, given=setup)
    # The answer says what another cache would gain, so it must also say what that one breaks.
    servers = (
        Circumstances.of(e.plan.setup, load.longest_len) for e in comparison.rooflines.values()
    )
    found = (each for server in servers for each in evidence.known_faults(server))
    faults = dict.fromkeys(each.note for each in found if each.warns and not each.stops)
    return SpeedPrediction(
        **vars(comparison.speeds[variant.name]),
        variant=variant.name,
        comparison=comparison,
        stored_notes=(*filter(None, [crash]), *faults, *evidence.quality_warnings(setup)),
    )
