"""How each kind of figure in a published memory claim is computed from a plan, and written."""

from collections.abc import Callable

from workbench.memory.layers import cache_layers
from workbench.memory.plan import Plan
from workbench.memory.setup import GIB
from workbench.memory.what_if import allocations, attention_kinds, usual_mix

GB = 10**9


def _request_bytes(plan: Plan) -> int:
    return sum(cache.bytes_at(plan.max_model_len) for cache in cache_layers(plan.setup))


def _multi_head(plan: Plan) -> Plan:
    return attention_kinds(plan)["Multi-head"]


def _latent(plan: Plan) -> Plan:
    return attention_kinds(plan)["Latent"]


def _used_share(plan: Plan, scheme: str) -> float:
    return allocations(plan, usual_mix(plan.max_model_len))[scheme].used_share


def _users_without_overhead(plan: Plan) -> float:
    room = (plan.setup.gpu.nominal_gb or 0) * GB - plan.weights_gib * GIB
    return room / _request_bytes(plan)


def _in_gb(size_bytes: float, decimals: int) -> str:
    return f"{size_bytes / GB:.{decimals}f} GB ({size_bytes / GIB:.{decimals}f} GiB)"


# Each is written in the unit that its claim uses.
MEASURES: dict[str, Callable[[Plan], str]] = {
    "token_bytes": lambda p: f"{p.kv_bytes_per_token:,} bytes",
    "request_gb": lambda p: _in_gb(_request_bytes(p), 2),
    "share_of_card": lambda p: f"{_request_bytes(p) / GIB / p.setup.gpu.memory_gib:.1%}",
    "weights_gb": lambda p: _in_gb(p.weights_gib * GIB, 1),
    "weights_gib": lambda p: f"{p.weights_gib:.2f} GiB",
    "pool_gib": lambda p: f"{p.kv_pool_gib:.2f} GiB",
    "used_gib": lambda p: f"{p.budget.total_gib - p.budget.free_gib:.2f} GiB",
    "tokens": lambda p: f"{p.kv_tokens:,}",
    "concurrency": lambda p: f"{p.max_concurrency:.2f}",
    "verdict": lambda p: p.verdict,
    "users_without_overhead": lambda p: f"{_users_without_overhead(p):.1f}",
    "multi_head_token_mib": lambda p: f"{_multi_head(p).kv_bytes_per_token / 2**20:.2f} MiB",
    "multi_head_request_gib": lambda p: f"{_request_bytes(_multi_head(p)) / GIB:.0f} GiB",
    "latent_saving": lambda p: f"{1 - _latent(p).kv_bytes_per_token / p.kv_bytes_per_token:.1%}",
    "latent_request_gb": lambda p: f"{_request_bytes(_latent(p)) / GB:.1f} GB",
    "latent_concurrency": lambda p: f"{_latent(p).max_concurrency:.1f}",
    "reserved_share": lambda p: f"{_used_share(p, 'Reserve the maximum'):.1%}",
    "paged_share": lambda p: f"{_used_share(p, 'Paged'):.1%}",
}
