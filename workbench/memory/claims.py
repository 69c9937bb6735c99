"""How each kind of figure in a published memory claim is computed from a plan."""

from collections.abc import Callable

from workbench.memory.layers import cache_layers
from workbench.memory.plan import Plan
from workbench.memory.setup import GIB
from workbench.memory.sizing import Fit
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


# A measure's name ends in the unit that its claim uses. `views.memory.claims` writes each out.
MEASURES: dict[str, Callable[[Plan], float | Fit]] = {
    "token_bytes": lambda p: p.kv_bytes_per_token,
    "request_gb": lambda p: _request_bytes(p) / GB,
    "share_of_card": lambda p: _request_bytes(p) / GIB / p.setup.gpu.memory_gib,
    "weights_gb": lambda p: p.weights_gib * GIB / GB,
    "weights_gib": lambda p: p.weights_gib,
    "pool_gib": lambda p: p.kv_pool_gib,
    "used_gib": lambda p: p.budget.total_gib - p.budget.free_gib,
    "tokens": lambda p: p.kv_tokens,
    "concurrency": lambda p: p.max_concurrency,
    "verdict": lambda p: p.verdict,
    "users_without_overhead": _users_without_overhead,
    "multi_head_token_mib": lambda p: _multi_head(p).kv_bytes_per_token / 2**20,
    "multi_head_request_gib": lambda p: _request_bytes(_multi_head(p)) / GIB,
    "latent_saving": lambda p: 1 - _latent(p).kv_bytes_per_token / p.kv_bytes_per_token,
    "latent_request_gb": lambda p: _request_bytes(_latent(p)) / GB,
    "latent_concurrency": lambda p: _latent(p).max_concurrency,
    "reserved_share": lambda p: _used_share(p, "Reserve the maximum"),
    "paged_share": lambda p: _used_share(p, "Paged"),
}
