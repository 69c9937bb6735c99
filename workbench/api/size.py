"""How many GPUs a rate of requests needs, and how many of them FP8 saves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, TypedDict, Unpack

from workbench.api.load import make_load
from workbench.api.measurements import stored_points
from workbench.api.memory import ModelReference, stored_failures
from workbench.api.recommendation import checkpoint_of, stored_verdicts
from workbench.api.speed import compare_pairs, corrected, speed_setup
from workbench.catalog import Gpu, find_gpu
from workbench.core import notes, options
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.load import Load
from workbench.core.releases import Version
from workbench.core.rows import VerdictName, VerdictRow
from workbench.decision.cost import Pricing
from workbench.decision.easing import servable
from workbench.decision.fleet import Binding
from workbench.decision.fleet import Targets as Targets
from workbench.decision.fleet_options import CAPS, Fleets, Option, rank_fleets
from workbench.decision.verdicts import quality_by_variant
from workbench.memory.setup import Setup
from workbench.memory.weights import reweighed
from workbench.performance.points import TimedPoint
from workbench.views.decision.fleet import fleets_html, fleets_text

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

    from workbench.views.decision.fleet_chart import Latency

# Searched when no GPU is named: one card of each class that clouds commonly rent.
USUAL_GPUS = ("H100 SXM", "H200 SXM", "B200 SXM", "A100 80GB SXM", "L40S", "L4")
_PARALLELISM = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
_SEARCHED = (*_PARALLELISM, *(name for names in CAPS.values() for name in names))


class OptionRow(TypedDict):
    gpu: str
    variant: str
    replicas: int
    gpus: int
    tensor_parallel_size: int
    pipeline_parallel_size: int
    p95_ttft_ms: float
    p95_tpot_ms: float
    p95_ttft_range_ms: tuple[float, float]
    p95_tpot_range_ms: tuple[float, float]
    max_request_rate: float  # of all the replicas
    limit: Binding
    cost_per_hour: float | None
    quality: VerdictName | None
    quality_verified: bool
    command: str


@dataclass(frozen=True, repr=False)
class FleetSize(Fleets):
    """The smallest fleet for each GPU and dtype pair, the best first. Every figure is predicted."""

    @property
    def sentence(self) -> str:
        return self.answer_note.text

    @property
    def details(self) -> list[str]:
        return [note.text for note in self.detail_notes]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each option."""
        import pandas as pd

        return pd.DataFrame(
            [_row(each) for each in self.options], columns=list(OptionRow.__annotations__)
        )

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench size --json` prints."""
        return {
            "origin": "predicted",
            "sentence": self.sentence,
            "details": self.details,
            "options": [_row(each) for each in self.options],
            "left_out": [
                {"gpu": each.gpu, "variant": each.variant.name, "reason": each.why.text}
                for each in self.left_out
            ],
        }

    def chart(self, latency: "Latency" = "ttft") -> "go.Figure":
        """Cost against the p95 of "ttft" or "tpot", as each option gains replicas."""
        from workbench.views.decision.fleet_chart import fleets_figure

        return fleets_figure(self, latency)

    def __repr__(self) -> str:
        return fleets_text(self)

    def _repr_html_(self) -> str:
        return fleets_html(self)


def size(
    model: ModelReference,
    gpu: str | Gpu | Sequence[str | Gpu] | None = None,
    *,
    request_rate: float,
    input_len: int | None = None,
    output_len: int,
    ttft_ms: float,
    tpot_ms: float,
    prices: Mapping[str, float] | None = None,
    concurrency: int | None = None,
    num_prompts: int | None = None,
    random_range_ratio: float | None = None,
    length_cv: float | None = None,
    burstiness: float | None = None,
    prefix_share: float | None = None,
    prompts: str | PathLike[str] | None = None,
    acceptance_rate: float | None = None,
    own_timings: bool = True,
    bandwidth_gb_s: float | None = None,
    bf16_tflops: float | None = None,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> FleetSize:
    """Find the fewest GPUs that carry a rate of requests, with and without FP8.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json or a deployment.
        gpu: One or several, such as "H100". By default those with a price, else the
            deployment's, else six that clouds commonly rent.
        request_rate: Requests that arrive in a second, over all replicas.
        input_len: Tokens in a prompt, on average.
        output_len: Tokens in an output, on average.
        ttft_ms: 95% of requests must get their first token within this time.
        tpot_ms: 95% of requests must average no more than this for each token after it.
        prices: Dollars an hour for one GPU, by its name. Without them, options rank by GPU count.
        concurrency: A cap on the requests in flight, over all replicas.
        num_prompts: Requests in all. By default the load goes on.
        random_range_ratio: Lengths vary evenly within this share of their mean.
        length_cv: Long-tailed lengths, as deviation over mean. ShareGPT's is about 1.
        burstiness: Of arrivals. 1 is random, and less is burstier.
        prefix_share: The share of each prompt that hits the prefix cache.
        prompts: A prompt file that gives the prompts' lengths, in place of `input_len`.
        acceptance_rate: With `speculative_config`, the chance that a draft token is accepted.
        own_timings: Correct predictions by your stored timings on each card, if there are any.
        bandwidth_gb_s: The card's peak memory bandwidth, where the catalogue lacks it.
        bf16_tflops: The card's dense peak, where the catalogue lacks it.
        gpu_memory_gib: CUDA's total on each GPU. With it, `gpu` may be any name.
        vllm_version: By default the installed release, else the newest known.
        weights_gib: The weights on each GPU, in place of the estimate.
        measured_overhead: Use the overhead of imported start-ups on each GPU and this release.
        **flags: vLLM's flags. A parallel size, `max_num_seqs` or a cache size that is given here
            is kept. A deployment's own is searched again.

    Returns:
        `options`, the best first, and a `sentence` that says what FP8 changes. There may be none.

    Raises:
        InputError: A name or a value is not understood, or a card's bandwidth is unknown.
    """
    targets = Targets(ttft_ms, tpot_ms)
    named = [gpu] if isinstance(gpu, str | Gpu) else list(gpu or prices or ())
    by_name = {find_gpu(name, gpu_memory_gib).name: each for name, each in (prices or {}).items()}
    described = any(each is not None for each in (gpu_memory_gib, bandwidth_gb_s, bf16_tflops))
    if described and len(named) > 1:
        raise InputError(
            f"{options.named('gpu_memory_gib')}, {options.named('bandwidth_gb_s')} and "
            f"{options.named('bf16_tflops')} describe one GPU. Name only one."
        )
    cards: Sequence[str | Gpu | None] = named or ([None] if described else _default_gpus(model))
    setups = [
        speed_setup(
            model,
            card,
            bandwidth_gb_s=bandwidth_gb_s,
            bf16_tflops=bf16_tflops,
            gpu_memory_gib=gpu_memory_gib,
            vllm_version=vllm_version,
            weights_gib=weights_gib,
            measured_overhead=measured_overhead,
            **flags,
        )
        for card in cards
    ]
    load = make_load(
        input_len,
        output_len,
        concurrency,
        acceptance_rate,
        request_rate,
        model=str(model) if isinstance(model, str | PathLike) else setups[0].model.name,
        num_prompts=num_prompts,
        random_range_ratio=random_range_ratio,
        length_cv=length_cv,
        burstiness=burstiness,
        prefix_share=prefix_share,
        prompts=prompts,
    )
    # How a deployment file splits and caps the server today is part of the question.
    searched = [name for name in _SEARCHED if flags.get(name) is None]
    setups = [any_split(each, searched) for each in setups]
    stored = (stored_points() if own_timings else [], stored_verdicts())
    return size_for(setups, load, targets, by_name, stored)


def size_for(
    setups: Setup | Sequence[Setup],
    load: Load,
    targets: Targets,
    prices: Mapping[str, float] | None = None,
    stored: tuple[list[TimedPoint], list[VerdictRow]] | None = None,
) -> FleetSize:
    """`size`, for one set-up on each kind of GPU. Parallel sizes that a set-up gives are kept.

    `prices` is by `Gpu.name`. `stored` is as for `recommend_for`.
    """
    given = [setups] if isinstance(setups, Setup) else setups
    by_gpu, prices = {each.gpu.name: servable(each) for each in given}, prices or {}
    if load.request_rate is None:
        raise InputError(
            f"Sizing needs a finite {options.named('request_rate')}: the requests in a second."
        )
    for name, dollars in prices.items():
        Pricing(dollars)
        if name not in by_gpu:
            raise InputError(f"There is a price for the {name}, which is not searched. Add it.")
    points, verdicts = stored or (stored_points(), stored_verdicts())
    questions = []
    for setup in by_gpu.values():
        comparison = corrected(compare_pairs(setup, load), points)
        quality = quality_by_variant(comparison, checkpoint_of(setup.model), verdicts)
        questions.append((setup, comparison, quality))
    fleets = rank_fleets(questions, load, targets, prices)
    if any(servable(each) is not each for each in given):
        fleets = replace(fleets, assumption_notes=(notes.info("command_without_speculation"),))
    if fleets.best:
        failed = stored_failures(command=fleets.best.setup)
        fleets = replace(fleets, assumption_notes=(*failed, *fleets.assumption_notes))
    return FleetSize(**vars(fleets))


def _default_gpus(model: object) -> Sequence[str | Gpu]:
    from workbench.api.deployments import Deployment, gpu_of

    own = gpu_of(model) if isinstance(model, Deployment) else None
    return [own] if own else USUAL_GPUS


def any_split(setup: Setup, names: Sequence[str] = _PARALLELISM) -> Setup:
    """The set-up without these flags, so that `size_for` searches them."""
    return reweighed(setup, setup.with_flags(**dict.fromkeys(names)))


def _row(option: Option) -> OptionRow:
    speed, settings = option.speed, option.roofline.plan.settings
    return OptionRow(
        gpu=option.gpu,
        variant=option.variant.name,
        replicas=option.replicas,
        gpus=option.gpus,
        tensor_parallel_size=settings.tp,
        pipeline_parallel_size=settings.pp,
        p95_ttft_ms=speed.p95_ttft_ms,
        p95_tpot_ms=speed.p95_tpot_ms,
        p95_ttft_range_ms=speed.ranges["p95_ttft_ms"],
        p95_tpot_range_ms=speed.ranges["p95_tpot_ms"],
        max_request_rate=speed.max_request_rate * option.replicas,
        limit=option.limit,
        cost_per_hour=option.cost_per_hour,
        quality=option.quality.verdict if option.quality else None,
        quality_verified=not option.quality_gaps,
        command=option.command,
    )
