"""The recommendation, from predictions and from what is stored about the same model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from workbench import catalog
from workbench.api.load import make_load
from workbench.api.measurements import stored_points
from workbench.api.memory import ModelReference, stored_failures
from workbench.api.speed import corrected, speed_setup
from workbench.catalog import Gpu, Model
from workbench.core.flags import FlagOptions
from workbench.core.load import DEFAULT_ACCEPTANCE_RATE, Load
from workbench.core.model_id import ModelId
from workbench.core.origin import Origin
from workbench.core.releases import Version
from workbench.core.rows import VerdictName
from workbench.core.rows import VerdictRow as VerdictRow
from workbench.decision.easing import eased
from workbench.decision.recommendation import PRIORITIES as PRIORITIES
from workbench.decision.recommendation import Choice, choose
from workbench.decision.verdicts import quality_by_variant
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import timed_at
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import compare_pairs
from workbench.store.verdicts import stored_verdicts as stored_verdicts
from workbench.views.decision.recommendation import recommendation_html, recommendation_text
from workbench.views.sentences.decision import PRIORITY_WORDS as PRIORITY_WORDS

if TYPE_CHECKING:
    import pandas as pd


class CandidateRow(TypedDict):
    variant: str
    is_baseline: bool
    capacity_requests: float
    capacity_origin: Origin
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    speed_origin: Origin
    quality: VerdictName | None
    quality_origin: Origin | None
    ruled_out: str | None


@dataclass(frozen=True, repr=False)
class Recommendation(Choice):
    """The pair to serve, why, what is still unmeasured, and the command that serves it."""

    @property
    def table(self) -> list[CandidateRow]:
        return [
            CandidateRow(
                variant=each.variant,
                is_baseline=each is self.candidates[0],
                capacity_requests=each.capacity_requests,
                capacity_origin="predicted",
                ttft_ms=each.timed.ttft_ms,
                tpot_ms=each.timed.tpot_ms,
                output_tokens_per_s=each.timed.output_tokens_per_s,
                speed_origin=each.timed.origin,
                quality=each.quality.verdict if each.quality else None,
                quality_origin=each.quality.origin if each.quality else None,
                ruled_out=each.ruled_out,
            )
            for each in self.candidates
        ]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each weights × cache pair, the baseline first."""
        import pandas as pd

        return pd.DataFrame(self.table)

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench recommend --json` prints."""
        return {
            "variant": self.variant,
            "sentence": self.sentence,
            "reasons": self.reasons,
            "unmeasured": self.unmeasured,
            "command": self.command,
            "candidates": self.table,
        }

    def __repr__(self) -> str:
        return recommendation_text(self)

    def _repr_html_(self) -> str:
        return recommendation_html(self)


def recommend(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    input_len: int | None = None,
    output_len: int,
    concurrency: int | None = None,
    priority: str = "throughput",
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
) -> Recommendation:
    """Choose the weights and cache to serve, from predictions and from stored results.

    Args:
        model: A catalogue name, a Hugging Face id, a folder or a config.json.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        input_len: Tokens in a prompt, on average.
        output_len: Tokens in an output, on average.
        concurrency: Requests in flight at once, 1 by default. With a rate, an optional cap.
        priority: What comes first: "ttft", "tpot" or "throughput".
        acceptance_rate: With `speculative_config`, the chance that a draft token is accepted.
        request_rate: Requests that arrive in a second.
        burstiness: Of arrivals: 1 is a Poisson process, and less is burstier.
        num_prompts: Requests in all, as in a benchmark. By default the load goes on.
        random_range_ratio: Lengths vary evenly within this share of their mean.
        length_cv: Or they are long-tailed, with this standard deviation over their mean.
        prefix_share: The share of each prompt that hits the prefix cache.
        prompts: A file of prompts, whose lengths replace `input_len`.
        own_timings: Correct predictions by your stored timings on this card, if there are any.
        bandwidth_gb_s: The card's peak memory bandwidth, where the catalogue lacks it.
        bf16_tflops: The card's dense peak, where the catalogue lacks it.
        gpu_memory_gib: CUDA's total on each GPU. With it, `gpu` may be any name.
        vllm_version: By default the installed release, else the newest known.
        weights_gib: The weights on each GPU, in place of the estimate.
        measured_overhead: Use the overhead of imported start-ups on this GPU and release.
        **flags: vLLM's flags, such as `tensor_parallel_size=2`.

    Returns:
        The choice with its reasons and its command. `variant` is None when every pair is out.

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
    return recommend_for(setup, load, priority, own_timings=own_timings)


def recommend_for(
    setup: Setup,
    load: Load,
    priority: str,
    stored: tuple[list[TimedPoint], list[VerdictRow]] | None = None,
    own_timings: bool = True,
) -> Recommendation:
    """`stored` is `(stored_points(), stored_verdicts())`, for a caller that has them already."""
    points, verdicts = stored or (stored_points(), stored_verdicts())
    comparison = compare_pairs(setup, load)
    quality = quality_by_variant(comparison, checkpoint_of(setup.model), verdicts)
    measured = timed_at(comparison, points)
    comparison = eased(setup, corrected(comparison, points if own_timings else []), measured)
    choice = choose(comparison, priority, quality, measured, setup)
    failed = stored_failures(command=choice.setup, given=setup)
    return Recommendation(**vars(replace(choice, reason_notes=[*failed, *choice.reason_notes])))


def checkpoint_of(model: Model) -> ModelId:
    # An experiment stores a folder by its absolute path.
    name = model.hf_id or str(Path(model.name).resolve())
    return ModelId.parse(catalog.catalogue_name(name) or name)
