"""How far a real run may be from a prediction, and why that is further for some set-ups.

Only the widths are fitted. How they grow with thin evidence and toward saturation is assumed.
"""

import math
from collections.abc import Mapping
from typing import Literal, cast

from workbench.core import notes
from workbench.core.notes import Note
from workbench.performance.predict.constants import WIDTHS
from workbench.performance.predict.roofline import Roofline

Range = tuple[float, float]
Kind = Literal["decode", "ttft", "throughput", "tail_ttft", "tail_tpot", "ratio"]

_EVIDENCE_FROM = (0, 15)
# Near saturation a queue multiplies any error in a step's time. This bounds the allowance for it.
_MOST_BUSY = 0.75


def kind_of(figure: str) -> Kind:
    if figure.startswith(("p95", "p99")):
        return "tail_ttft" if "ttft" in figure else "tail_tpot"
    if figure == "output_tokens_per_s":
        return "throughput"
    return "ttft" if "ttft" in figure else "decode"


def thin_evidence(roofline: Roofline) -> list[Note]:
    """What few published runs cover in this set-up, or cover with large errors."""
    setup, settings = roofline.plan.setup, roofline.plan.settings
    model, gpu = setup.model, setup.gpu
    parts = {
        notes.info("thin.gpu", "this kind of GPU"): gpu.vendor != "nvidia"
        or (gpu.compute_capability or 0) < 8,
        notes.info(
            "thin.compute", "its compute rate, which is unknown and guessed from its bandwidth"
        ): not gpu.bf16_tflops,
        notes.info(
            "thin.release", "releases before {since[0]}.{since[1]}", since=_EVIDENCE_FROM
        ): setup.version[:2] < _EVIDENCE_FROM,
        notes.info("thin.gpus", "tensor parallelism"): settings.tp > 1,
        notes.info("thin.pipeline", "pipeline stages"): settings.pp > 1,
        notes.info("thin.experts", "mixtures of experts"): model.num_experts > 0,
        notes.info("thin.latent", "latent attention"): model.has_latent_attention,
        notes.info("thin.four_bits", "4-bit weights"): roofline.weights.dense_format.bits < 8
        or (model.num_experts > 0 and roofline.weights.expert_format.bits < 8),
        notes.info("thin.eager", "eager mode, which depends on the CPU"): settings.eager,
        notes.info("thin.speculation", "speculation"): settings.speculative_tokens > 0,
        notes.info(
            "thin.expert_parallel", "expert parallelism, whose exchange of tokens is left out"
        ): bool(setup.flags.enable_expert_parallel),
        notes.info(
            "thin.unplanned",
            "{flags:and}, which the prediction leaves out",
            flags=setup.flags.unplanned,
        ): bool(setup.flags.unplanned),
        notes.info("thin.offload", "weights offloaded to the CPU"): bool(
            setup.flags.cpu_offload_gb
        ),
    }
    return [part for part, applies in parts.items() if applies]


def widening(roofline: Roofline, busy_share: float, kind: Kind) -> float:
    """Independent doubts add in squares. `busy_share` is a rate over the highest one, or 0."""
    doubts = math.sqrt(1 + len(thin_evidence(roofline)))
    if not busy_share:
        return doubts
    if kind == "throughput":
        return doubts * min(max(busy_share, 0.25), 1)  # well below saturation, the rate sets it
    return doubts / math.sqrt(1 - min(busy_share, _MOST_BUSY))


def ranges(
    roofline: Roofline, busy_share: float, figures: Mapping[str, object]
) -> dict[str, Range]:
    factors = {
        kind: math.exp(width * widening(roofline, busy_share, cast(Kind, kind)))
        for kind, width in WIDTHS.items()
    }
    return {
        name: (value / factors[kind_of(name)], value * factors[kind_of(name)])
        for name, value in cast(Mapping[str, float], figures).items()
    }


def ratio_doubt(*rooflines: Roofline) -> float:
    """The factor by which a predicted ratio between these variants may be off, either way.

    Two timed variants are given the least of such doubts, for the noise of a short benchmark.
    """
    return math.exp(WIDTHS["ratio"] * max((widening(e, 0, "ratio") for e in rooflines), default=1))
