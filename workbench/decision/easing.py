"""Changes of flags that give the cache more room and leave every output as it is."""

from collections.abc import Container, Iterator
from dataclasses import replace

from workbench.core import notes
from workbench.core.flags import FlagOptions, VllmFlags
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.memory.pairs import setup_for
from workbench.memory.plan import Plan
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import SpeedComparison, plan_for
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.speed import predict_ceiling

# A server should accept requests this many times the mean length, where its cache holds one.
_LENGTH_ROOM = 4
_LEAST_CONTEXT = 8192
_SMALL_BATCH_TOKENS = 2048
_HIGH_UTILIZATION = 0.95
# Arrivals are random, so a server needs this much more than the mean rate.
_RATE_ROOM = 1.25
_EASED = ("max_num_seqs", "language_model_only", "max_num_batched_tokens", "gpu_memory_utilization")


def eased(asked: Setup, comparison: SpeedComparison, timed: Container[str] = ()) -> SpeedComparison:
    """Each variant with the changes that let it start, or hold the load. Timed ones ran as is."""
    rooflines = dict(comparison.rooflines)
    for name, roofline in comparison.rooflines.items():
        if name not in timed and not _holds(roofline.plan, comparison.load):
            plan = _roomy(setup_for(asked, comparison.variants[name]), comparison.load)
            rooflines[name] = replace(build_roofline(plan), correction=roofline.correction)
    return replace(comparison, rooflines=rooflines)


def _holds(plan: Plan, load: Load) -> bool:
    if not plan.surely_fits:
        return False
    if load.request_rate is None:
        return plan.concurrency_at(load.total_len) * plan.settings.dp >= load.concurrency
    ceiling = predict_ceiling(build_roofline(plan), load)
    return ceiling.request_rate >= _RATE_ROOM * load.request_rate


def _roomy(setup: Setup, load: Load) -> Plan:
    plans = list(eased_plans(setup, load))
    starting = [plan for plan in plans if plan.surely_fits]
    starting = starting or [plan for plan in plans if plan.verdict != "fails"]
    if holding := next((plan for plan in starting if _holds(plan, load)), None):
        return holding
    if not starting or starting[0] is plans[0]:
        return plans[0]
    return max(starting, key=lambda plan: plan.concurrency_at(load.total_len))


def eased_plans(setup: Setup, load: Load) -> Iterator[Plan]:
    """The plan as asked, then with one more change each time. Flags that the user set stay."""
    plan, given = plan_for(setup, load), setup.flags.given()
    yield plan
    for change in _changes(plan, load):
        if not change.keys() & given.keys():
            setup = setup.with_flags(**change)
            yield plan_for(setup, load)


def _changes(plan: Plan, load: Load) -> Iterator[FlagOptions]:
    settings = plan.settings
    # At a rate, nothing says how many requests run at once, so the smallest batches come last.
    batches = [64, 16, 4] if load.request_rate else [max(_power_of_two(load.concurrency), 4)]
    batches = [size for size in batches if size < settings.max_num_seqs]
    for size in batches[:1]:
        yield {"max_num_seqs": size}
    if settings.vision and plan.setup.model.architecture.towers:
        yield {"language_model_only": True}
    if settings.max_num_batched_tokens > _SMALL_BATCH_TOKENS:
        yield {"max_num_batched_tokens": _SMALL_BATCH_TOKENS}
    if settings.utilization < _HIGH_UTILIZATION and not plan.setup.gpu.unified_memory:
        yield {"gpu_memory_utilization": _HIGH_UTILIZATION}
    for size in batches[1:]:
        yield {"max_num_seqs": size}


def with_more_seats(plan: Plan, load: Load) -> Plan:
    """`--max-num-seqs` doubled for as long as it sets the highest rate, and the server starts."""
    while predict_ceiling(build_roofline(plan), load).limit == "max_num_seqs":
        larger = Plan(plan.setup.with_flags(max_num_seqs=2 * plan.settings.max_num_seqs))
        if not larger.surely_fits:
            break
        plan = larger
    return plan


def easing_notes(asked: Setup, served: Setup) -> list[Note]:
    added = {
        name: value
        for name, value in served.flags.given().items()
        if name in _EASED and name not in asked.flags.given()
    }
    found = []
    if "max_num_seqs" in added and added["max_num_seqs"] > (usual := resolve(asked).max_num_seqs):
        found.append(
            notes.info(
                "seats_raised",
                "The command raises --max-num-seqs to {seats}, as vLLM's default of {usual} "
                "requests at once would need more GPUs.",
                seats=added.pop("max_num_seqs"),
                usual=usual,
            )
        )
    if added:
        found.append(notes.info("eased", flags=VllmFlags(**added), version=served.version))
    return found


def with_long_requests(asked: Setup, plan: Plan, load: Load) -> Plan:
    """Where the user left `--max-model-len` open, one that takes requests far above the mean."""
    if (asked.flags.max_model_len or -1) > 0:
        return plan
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


def length_note(plan: Plan, load: Load) -> Note:
    return notes.info(
        "longest_request",
        "The server rejects any request of more than {tokens:,} tokens (--max-model-len). The "
        "load's mean is {total_len:,}.",
        tokens=plan.max_model_len,
        total_len=load.total_len,
    )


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
