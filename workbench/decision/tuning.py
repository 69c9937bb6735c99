"""Flags that give the cache more room and leave every output as it is."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from workbench.core.flags import FlagOptions
from workbench.core.load import Load
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import plan_for
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.speed import estimate_ceiling, predict_ceiling

TUNED_FLAGS = (
    "max_num_seqs",
    "language_model_only",
    "max_num_batched_tokens",
    "gpu_memory_utilization",
)
# A server should accept requests this many times the mean length, where its cache holds one.
_LENGTH_ROOM = 4
_LEAST_CONTEXT = 8192
_SMALL_BATCH_TOKENS = 2048
_HIGH_UTILIZATION = 0.95
# Arrivals are random, so a server needs this much more than the mean rate.
_RATE_ROOM = 1.25
# More flags must carry this much more to be worth adding. Within the second, they carry the same.
_WORTH_TUNING, _AS_MUCH = 1.05, 0.98


def like_for_like(setups: Mapping[str, Setup], load: Load) -> dict[str, Plan]:
    """One server for each variant, all with the same flags. `setups` has the least quantized first.

    The flags are those with which the least quantized variant that can holds the load. A variant
    that does not start with them gets more.
    """
    tuned = {name: _carrying_most(setup, load) for name, setup in setups.items()}
    starting = [name for name, plan in tuned.items() if plan.surely_fits]
    holding = (name for name in starting if _share_carried(tuned[name], load) >= 1)
    reference = next(holding, starting[0] if starting else None)
    shared = added_flags(setups[reference], tuned[reference].setup) if reference else {}
    # It takes images away, so no variant gets it for another's sake.
    shared.pop("language_model_only", None)
    plans = {}
    for name, setup in setups.items():
        further = tuned_plans(setup.with_flags(**shared), load, setup.flags.given())
        plans[name] = tuned[name] if name == reference else _first_that_starts(further)
    return {name: with_long_requests(setups[name], plan, load) for name, plan in plans.items()}


def added_flags(asked: Setup, served: Setup) -> dict[str, Any]:
    own, given = asked.flags.given(), served.flags.given()
    return {name: given[name] for name in TUNED_FLAGS if name in given and name not in own}


def _first_that_starts(plans: Iterator[Plan]) -> Plan:
    """Failing that, the last, which says why even every change is not enough."""
    for plan in plans:
        if plan.surely_fits:
            break
    return plan


def _carrying_most(setup: Setup, load: Load) -> Plan:
    """The fewest changes that hold the load or, where none do, that come clearly nearer to it."""
    shares: dict[Plan, float] = {}
    for plan in tuned_plans(setup, load, setup.flags.given()):
        if plan.surely_fits:
            shares[plan] = _share_carried(plan, load)
            if shares[plan] >= 1:
                return plan
    return fewest_changes(shares) if shares else plan


def fewest_changes(carried: Mapping[Plan, float]) -> Plan:
    """The first plan, unless a later one carries clearly more."""
    first, most = next(iter(carried)), max(carried.values())
    if most <= _WORTH_TUNING * carried[first]:
        return first
    return next(plan for plan, each in carried.items() if each >= _AS_MUCH * most)


def _share_carried(plan: Plan, load: Load) -> float:
    if load.request_rate is None:
        settings = plan.settings
        running = min(plan.concurrency_at(load.total_len), settings.max_num_seqs * settings.pp)
        return running * settings.dp / load.concurrency
    rate = predict_ceiling(build_roofline(plan), load).request_rate
    return rate / (_RATE_ROOM * load.request_rate)


def tuned_plans(setup: Setup, load: Load, fixed: Container[str]) -> Iterator[Plan]:
    """The plan as it is, then with one more change each time. The flags in `fixed` stay."""
    plan = plan_for(setup, load)
    yield plan
    for change in _changes(plan, load):
        if not any(name in fixed for name in change):
            setup = setup.with_flags(**change)
            yield plan_for(setup, load)


def _changes(plan: Plan, load: Load) -> Iterator[FlagOptions]:
    settings = plan.settings
    # At a rate, nothing says how many requests run at once.
    enough = 64 if load.request_rate else max(_power_of_two(load.concurrency), 4)
    if enough < settings.max_num_seqs:
        yield {"max_num_seqs": enough}
    if settings.vision and plan.setup.model.architecture.towers:
        yield {"language_model_only": True}
    if settings.max_num_batched_tokens > _SMALL_BATCH_TOKENS:
        yield {"max_num_batched_tokens": _SMALL_BATCH_TOKENS}
    if settings.utilization < _HIGH_UTILIZATION and not plan.setup.gpu.unified_memory:
        yield {"gpu_memory_utilization": _HIGH_UTILIZATION}
    # Smaller batches make requests wait, so they come last.
    for size in (64, 16, 4):
        if size < min(enough, settings.max_num_seqs):
            yield {"max_num_seqs": size}


def with_larger_batch(plan: Plan, load: Load) -> Plan:
    """`--max-num-seqs` doubled for as long as it sets the highest rate, and the server starts."""
    while estimate_ceiling(build_roofline(plan), load).limit == "max_num_seqs":
        larger = Plan(plan.setup.with_flags(max_num_seqs=2 * plan.settings.max_num_seqs))
        if not larger.surely_fits:
            break
        plan = larger
    return plan


def with_long_requests(asked: Setup, plan: Plan, load: Load) -> Plan:
    """`--max-model-len` as the user has it if that starts, else one far above the mean request."""
    own = asked.flags.max_model_len
    if (own or -1) > 0 or not plan.surely_fits:
        return plan
    unchanged = Plan(plan.setup.with_flags(max_model_len=own))
    if unchanged.surely_fits and unchanged.max_model_len >= plan.max_model_len:
        return unchanged
    wanted = _power_of_two(max(_LENGTH_ROOM * load.total_len, load.longest_len, _LEAST_CONTEXT))
    held = plan.held_tokens(plan.blocks_low) // 1024 * 1024
    tokens = min(wanted, held, plan.settings.limit.default_tokens)
    capacity = plan.concurrency_at(load.total_len)
    while tokens > plan.max_model_len:
        longer = Plan(plan.setup.with_flags(max_model_len=tokens))
        if longer.surely_fits and longer.concurrency_at(load.total_len) >= 0.99 * capacity:
            return longer
        tokens = tokens * 3 // 4 // 1024 * 1024
    return plan


def servable(setup: Setup) -> Setup:
    """MTP for a model without such layers is only a what-if: vLLM would refuse it."""
    settings = setup.flags.speculation
    own_layers = (
        settings and "model" not in settings and settings.get("method", "mtp").endswith("mtp")
    )
    if own_layers and not setup.model.mtp_layers:
        return setup.with_flags(speculative_config=None)
    return setup


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
