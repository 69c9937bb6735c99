"""A decision's figures as the rows of its JSON and of its frames."""

from typing import TypedDict

from workbench.core.origin import Origin
from workbench.core.rows import VerdictName
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.decision.fleet import Binding
from workbench.decision.headline import nearest_miss
from workbench.decision.published import ScoreRow
from workbench.memory.faults import FaultRow


class _Row(TypedDict):
    variant: str
    quality: VerdictName | None
    gain: float | None  # how many times better than the baseline, in what the question is about
    gain_range: tuple[float, float] | None
    command: str | None
    known_faults: list[FaultRow]
    published: list[ScoreRow]


class CandidateRow(_Row):
    is_baseline: bool
    capacity_requests: float
    capacity_origin: Origin
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    speed_origin: Origin
    prefix_hit_share: float | None
    quality_origin: Origin | None
    extra_flags: list[str]
    ruled_out: str | None


class OptionRow(_Row):
    gpu: str
    replicas: int
    gpus: int
    tensor_parallel_size: int
    pipeline_parallel_size: int
    request_rate: float | None  # these two are of all the replicas
    max_request_rate: float
    p95_ttft_ms: float
    p95_tpot_ms: float
    p95_ttft_range_ms: tuple[float, float]
    p95_tpot_range_ms: tuple[float, float]
    limit: Binding
    cost_per_hour: float | None
    quality_verified: bool


def _row(decision: Decision, each: Evaluation) -> _Row:
    gain = None if each.is_baseline else decision.gain(each)
    return {
        "variant": each.name,
        "quality": each.quality.verdict if each.quality else None,
        "gain": gain.ratio if gain else None,
        "gain_range": (gain.low, gain.high) if gain else None,
        "command": None if each.ruled_out else each.command,
        "known_faults": [found.row for found in each.known_faults],
        "published": each.published.rows,
    }


def candidate(decision: Decision, each: Evaluation) -> CandidateRow:
    return {
        **_row(decision, each),
        "is_baseline": each.is_baseline,
        "capacity_requests": each.served.speed.capacity_requests,
        "capacity_origin": "predicted",
        "ttft_ms": each.timed.ttft_ms,
        "tpot_ms": each.timed.tpot_ms,
        "output_tokens_per_s": each.timed.output_tokens_per_s,
        "prefix_hit_share": each.served.speed.prefix_hit_share,
        "speed_origin": each.timed.origin,
        "quality_origin": each.quality.origin if each.quality else None,
        "extra_flags": each.extra_flags.to_args(each.setup.version) if each.extra_flags else [],
        "ruled_out": each.ruled_out.text if each.ruled_out else None,
    }


def option(decision: Decision, each: Evaluation) -> OptionRow:
    speed, settings = each.served.speed, each.served.roofline.plan.settings
    return {
        **_row(decision, each),
        "gpu": each.gpu,
        "replicas": each.replicas,
        "gpus": each.gpus,
        "tensor_parallel_size": settings.tp,
        "pipeline_parallel_size": settings.pp,
        "request_rate": each.served.load.request_rate,
        "max_request_rate": speed.max_request_rate * each.replicas,
        "p95_ttft_ms": speed.p95_ttft_ms,
        "p95_tpot_ms": speed.p95_tpot_ms,
        "p95_ttft_range_ms": speed.ranges["p95_ttft_ms"],
        "p95_tpot_range_ms": speed.ranges["p95_tpot_ms"],
        "limit": each.limit,
        "cost_per_hour": each.cost_per_hour,
        "quality_verified": each.proven,
    }


def left_out(decision: Decision) -> list[dict[str, object]]:
    return [
        {
            "gpu": each.gpu,
            "variant": each.name,
            "reason": each.ruled_out.text,
            "known_faults": [found.row for found in each.known_faults],
        }
        for each in decision.evaluations
        if each.ruled_out
    ]


def nearest(decision: Decision) -> dict[str, object] | None:
    """The nearest targets that can be met, where those asked for cannot."""
    if not ((each := nearest_miss(decision)) and (goal := each.nearest_goal)):
        return None
    return {"gpu": each.gpu, "variant": each.name, "ttft_ms": goal.ttft_ms, "tpot_ms": goal.tpot_ms}
