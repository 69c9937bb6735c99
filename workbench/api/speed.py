"""Predicted speed."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from workbench.api.memory import ModelReference, make_setup
from workbench.catalog import Gpu
from workbench.core.errors import InputError
from workbench.core.load import DEFAULT_ACCEPTANCE_RATE, Load
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import SpeedComparison, compare_caches
from workbench.performance.predict.speed import Speed
from workbench.performance.predict.speed_advice import unvalidated


@dataclass(frozen=True, repr=False)
class SpeedPrediction(Speed):
    """One set-up's figures. `comparison` holds them for a plain and for an FP8 cache."""

    variant: str
    comparison: SpeedComparison

    @property
    def warnings(self) -> list[str]:
        comparison, plan = self.comparison, self.comparison.rooflines[self.variant].plan
        warnings = comparison.advice([self.variant])
        if plan.verdict == "fails":
            warnings.append(f"vLLM would not start. {plan.problems[0].text}")
        if parts := unvalidated(comparison.rooflines[self.variant]):
            warnings.append(f"Not validated for: {'; '.join(parts)}.")
        return warnings

    @property
    def answers(self) -> list[str]:
        """Where an FP8 cache starts to pay."""
        comparison = self.comparison
        other = comparison.others[0]
        tradeoff = comparison.tradeoff(other).describe(other)
        return [
            f"For one request, {comparison.break_even(other).describe(other, comparison.baseline)}",
            f"At {comparison.load.input_len:,} tokens in, {tradeoff}",
        ]

    def to_dict(self) -> dict[str, Any]:
        comparison, setup = self.comparison, self.comparison.setup
        other = comparison.others[0]
        break_even = comparison.break_even(other)
        return {
            "origin": "predicted",
            "model": setup.model.name,
            "gpu": setup.gpu.name,
            "variant": self.variant,
            **asdict(comparison.speeds[self.variant]),
            "fits": self.fits,
            "peak_bandwidth_gb_s": setup.gpu.bandwidth_gb_s,
            "fp8_cache_break_even_tokens": break_even.tokens,
            "fp8_cache_break_even_range_tokens": break_even.interval_tokens,
            "fp8_cache_payback_output_tokens": comparison.tradeoff(other).payback_output_tokens,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        setup, load = self.comparison.setup, self.comparison.load
        peak_gb_s = setup.gpu.bandwidth_gb_s or math.nan
        lines = [
            f"{setup.model.name} ({self.variant}) on {setup.gpu.name}, {load.input_len:,} "
            f"tokens in, {load.output_len:,} out, concurrency {load.concurrency:,}. Predicted:",
            f"  Gap between tokens     {self.itl_ms:,.2f} ms",
            f"  Time per output token  {self.tpot_ms:,.2f} ms",
            f"  Time to first token    {self.ttft_ms:,.0f} ms",
            f"  Throughput             {self.output_tokens_per_s:,.1f} output tokens/s",
            f"  Bandwidth              {self.achieved_bandwidth_gb_s:,.0f} GB/s of the card's "
            f"{peak_gb_s:,.0f} ({self.achieved_bandwidth_gb_s / peak_gb_s:.0%})",
            "",
            *self.answers,
            *(f"Note: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines)


def speed(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    input_len: int,
    output_len: int,
    concurrency: int = 1,
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE,
    **options: Any,
) -> SpeedPrediction:
    """Latency and throughput from a roofline model. The options are those of `speed_setup`."""
    load = Load(input_len, output_len, concurrency, acceptance_rate)
    return predict(speed_setup(model, gpu, **options), load)


def predict(setup: Setup, load: Load) -> SpeedPrediction:
    variant, comparison = compare_caches(setup, load)
    return SpeedPrediction(
        **vars(comparison.speeds[variant]), variant=variant, comparison=comparison
    )


def speed_setup(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    bandwidth_gb_s: float | None = None,
    bf16_tflops: float | None = None,
    **options: Any,
) -> Setup:
    """As for a memory plan, with the card's peak rates where the catalogue lacks them."""
    return with_rates(make_setup(model, gpu, **options), bandwidth_gb_s, bf16_tflops)


def with_rates(setup: Setup, bandwidth_gb_s: float | None, bf16_tflops: float | None) -> Setup:
    rates: dict[str, Any] = {"bandwidth_gb_s": bandwidth_gb_s, "bf16_tflops": bf16_tflops}
    given = {name: rate for name, rate in rates.items() if rate is not None}
    for name, rate in given.items():
        if not 0.01 <= rate <= 1e6:
            raise InputError(
                f"--{name.replace('_', '-')} must be from 0.01 to 1,000,000, not {rate}."
            )
    return replace(setup, gpu=replace(setup.gpu, **given)) if given else setup
