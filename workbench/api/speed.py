"""Predicted speed."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from workbench.api.load import make_load
from workbench.api.memory import ModelReference, make_setup, stored_failures
from workbench.api.own_timings import corrected as corrected
from workbench.catalog import Gpu
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.load import DEFAULT_ACCEPTANCE_RATE, Load
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.setup import Setup as Setup
from workbench.performance.predict.comparison import SpeedComparison as SpeedComparison
from workbench.performance.predict.comparison import compare_caches
from workbench.performance.predict.comparison import compare_pairs as compare_pairs
from workbench.performance.predict.ranges import thin_evidence
from workbench.performance.predict.speed import Speed
from workbench.performance.published import Published, published_for
from workbench.views.performance.prediction import prediction_html, prediction_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class SpeedPrediction(Speed):
    """One set-up's figures. `comparison` holds them for a plain and for an FP8 cache."""

    variant: str
    comparison: SpeedComparison
    failure_notes: tuple[Note, ...] = ()  # how a stored start-up of this set-up failed

    @property
    def warning_notes(self) -> list[Note]:
        roofline = self.comparison.rooflines[self.variant]
        found = [*self.failure_notes, *self.comparison.advice_notes([self.variant])]
        if roofline.plan.verdict == "fails":
            found.append(
                notes.stop(
                    "speed_would_not_start",
                    "vLLM would not start. {problem}",
                    problem=roofline.plan.problems[0],
                )
            )
        if parts := thin_evidence(roofline):
            found.append(notes.info("speed_wide_ranges", parts=tuple(parts)))
        return found

    @property
    def warnings(self) -> list[str]:
        return [note.text for note in self.warning_notes]

    @property
    def answer_notes(self) -> list[Note]:
        """Where an FP8 cache starts to pay."""
        comparison = self.comparison
        other, input_len = comparison.others[0], comparison.load.input_len
        break_even = comparison.break_even(other).note(other, comparison.baseline)
        tradeoff = comparison.tradeoff(other).note(other)
        return [
            notes.info(
                "speed_answer.break_even", "For one request, {answer:continued}", answer=break_even
            ),
            notes.info(
                "speed_answer.tradeoff",
                "At {input_len:,} tokens in, {answer:continued}",
                input_len=input_len,
                answer=tradeoff,
            ),
        ]

    @property
    def answers(self) -> list[str]:
        return [note.text for note in self.answer_notes]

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

    def __repr__(self) -> str:
        return prediction_text(self.comparison, self.variant, self.answers, self.warnings)

    def _repr_html_(self) -> str:
        return prediction_html(self.comparison, self.variant, self.answers, self.warnings)


def speed(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    input_len: int | None = None,
    output_len: int,
    concurrency: int | None = None,
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE,
    request_rate: float | None = None,
    burstiness: float = 1.0,
    num_prompts: int | None = None,
    random_range_ratio: float = 0.0,
    length_cv: float = 0.0,
    prefix_share: float = 0.0,
    prompts: str | Path | None = None,
    own_timings: bool = True,
    bandwidth_gb_s: float | None = None,
    bf16_tflops: float | None = None,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> SpeedPrediction:
    """Predict latency and throughput under a load. It needs no GPU.

    Args:
        model: A catalogue name, a Hugging Face id, a folder or a config.json.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        input_len: Tokens in a prompt, on average.
        output_len: Tokens in an output, on average.
        concurrency: Requests in flight at once, 1 by default. With a rate, an optional cap.
        acceptance_rate: With `speculative_config`, the chance that a draft token is accepted.
        request_rate: Requests that arrive in a second.
        burstiness: Of arrivals: 1 is a Poisson process, and less is burstier.
        num_prompts: Requests in all, as in a benchmark. By default the load goes on.
        random_range_ratio: Lengths vary evenly within this share of their mean.
        length_cv: Or they are long-tailed, with this standard deviation over their mean.
        prefix_share: The share of each prompt that hits the prefix cache.
        prompts: A file of prompts, whose lengths replace `input_len`.
        own_timings: Correct the prediction by your stored timings on this card, if there are any.
        bandwidth_gb_s: The card's peak memory bandwidth, where the catalogue lacks it.
        bf16_tflops: The card's dense peak, where the catalogue lacks it.
        gpu_memory_gib: CUDA's total on each GPU. With it, `gpu` may be any name.
        vllm_version: By default the installed release, else the newest known.
        weights_gib: The weights on each GPU, in place of the estimate.
        measured_overhead: Use the overhead of imported start-ups on this GPU and release.
        **flags: vLLM's flags, such as `kv_cache_dtype="fp8"`.

    Returns:
        The figures of the set-up as given, and where an FP8 cache starts to pay.

    Raises:
        InputError: A name or a value is not understood, or the card's bandwidth is unknown.
    """
    setup = speed_setup(
        model,
        gpu,
        bandwidth_gb_s=bandwidth_gb_s,
        bf16_tflops=bf16_tflops,
        gpu_memory_gib=gpu_memory_gib,
        vllm_version=vllm_version,
        weights_gib=weights_gib,
        measured_overhead=measured_overhead,
        **flags,
    )
    load = make_load(
        input_len,
        output_len,
        concurrency,
        acceptance_rate,
        request_rate,
        model=str(model) if isinstance(model, str | Path) else setup.model.name,
        burstiness=burstiness,
        num_prompts=num_prompts,
        random_range_ratio=random_range_ratio,
        length_cv=length_cv,
        prefix_share=prefix_share,
        prompts=prompts,
    )
    return predict(setup, load, own_timings)


def predict(setup: Setup, load: Load, own_timings: bool = False) -> SpeedPrediction:
    variant, comparison = compare_caches(setup, load)
    if own_timings:
        comparison = corrected(comparison)
    figures = vars(comparison.speeds[variant.name])
    failed = stored_failures(this=comparison.rooflines[variant.name].plan.setup, given=setup)
    return SpeedPrediction(
        **figures, variant=variant.name, comparison=comparison, failure_notes=failed
    )


def published_beside(setup: Setup) -> list[Published]:
    """What others have timed for the same model, card and execution mode."""
    flags = setup.flags
    return [
        each
        for each in published_for(setup.model.name, setup.gpu.name)
        if flags.gpu_count == 1
        and bool(each.flags.get("enforce_eager")) == bool(flags.enforce_eager)
    ]


def speed_setup(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    bandwidth_gb_s: float | None = None,
    bf16_tflops: float | None = None,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> Setup:
    """As for a memory plan, with the card's peak rates where the catalogue lacks them."""
    setup = make_setup(
        model,
        gpu,
        gpu_memory_gib=gpu_memory_gib,
        vllm_version=vllm_version,
        weights_gib=weights_gib,
        measured_overhead=measured_overhead,
        **flags,
    )
    return with_rates(setup, bandwidth_gb_s, bf16_tflops)


def with_rates(setup: Setup, bandwidth_gb_s: float | None, bf16_tflops: float | None) -> Setup:
    for option, rate in {"--bandwidth-gb-s": bandwidth_gb_s, "--bf16-tflops": bf16_tflops}.items():
        if rate is not None and not 0.01 <= rate <= 1e6:
            raise InputError(f"{option} must be from 0.01 to 1,000,000, not {rate}.")
    gpu = replace(
        setup.gpu,
        bandwidth_gb_s=bandwidth_gb_s or setup.gpu.bandwidth_gb_s,
        bf16_tflops=bf16_tflops or setup.gpu.bf16_tflops,
    )
    return replace(setup, gpu=gpu)
