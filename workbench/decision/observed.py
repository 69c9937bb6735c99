"""What an FP8 cache would change for the traffic that a server has seen."""

from dataclasses import replace

from workbench.core import notes
from workbench.core.dtypes import is_plain
from workbench.core.notes import Note
from workbench.decision.evidence import Evidence
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.performance.analysis.own_timings import corrected
from workbench.performance.predict.comparison import compare_caches
from workbench.performance.traffic.traffic import Traffic


def fp8_cache_notes(
    traffic: Traffic, setup: Setup | None, gpu_known: bool, evidence: Evidence
) -> list[Note]:
    """`setup` has the server's model. Without `gpu_known` it gives only the cache's layout."""
    dtype = traffic.last.kv_cache_dtype
    if setup and dtype in (None, "auto") and not is_plain(Plan(setup).settings.kv_dtype):
        return [
            notes.info(
                "observed_fp8.by_checkpoint",
                "This checkpoint asks for an FP8 cache, so it has one already.",
            )
        ]
    if dtype and dtype != "auto" and not is_plain(dtype):
        return [
            notes.info(
                "observed_fp8.already",
                "The cache is {dtype} already, so that gain has been taken.",
                dtype=dtype,
            )
        ]
    found = evidence.quality_warnings(setup.with_flags(kv_cache_dtype="fp8")) if setup else []
    gain = _gain(traffic, setup) if setup else 2.0
    tokens, load = traffic.last.kv_tokens, traffic.load
    if tokens:
        found.append(
            notes.info(
                "observed_fp8.pool",
                _pool,
                tokens=tokens,
                fp8_tokens=round(tokens * gain),
                exact=bool(setup),
            )
        )
    if tokens and traffic.mean_input_len and traffic.mean_output_len:
        length = round(traffic.mean_input_len + traffic.mean_output_len)
        held = tokens / max(length, 1)
        found.append(
            notes.info(
                "observed_fp8.holds",
                "That is {then:,.0f} requests of the usual {length:,} tokens, in place of "
                "{now:,.0f}.",
                length=length,
                now=held,
                then=held * gain,
            )
        )
    bottleneck, use = traffic.finding[0], traffic.peak_cache_use or 0
    if bottleneck == "cache":
        found.append(
            notes.info("observed_fp8.relieves", _relieves, needed=_needed(traffic), gain=gain)
        )
    elif bottleneck != "unknown":
        found.append(
            notes.info(
                "observed_fp8.no_relief",
                "Running requests do not need more room: their peak would fall from {use:.0%} of "
                "the cache to {fp8_use:.0%}. Decoding long contexts can still get faster.",
                use=use,
                fp8_use=use / gain,
            )
        )
    if traffic.hits_may_rise:
        found.append(
            notes.warning(
                "observed_fp8.hits_unknown",
                "{share:.0%} of prompt tokens were found in the cache. A larger one keeps "
                "conversations longer between their turns, so that share may rise, and these "
                "counters cannot say how far. To find out, describe your conversations (turns, "
                "new tokens in a turn, pause between turns) or give a trace.",
                share=traffic.prefix_hit_share,
            )
        )
    if setup and gpu_known and load:
        found += _speed(traffic, setup, evidence)
    return found


def _needed(traffic: Traffic) -> float | None:
    """The pool that would have run everything at the busiest moment, over today's."""
    engines = (engine for each in traffic.snapshots for engine in each.engines)
    needs = [e.cache_use * (1 + e.waiting / e.running) for e in engines if e.running and e.waiting]
    return max(needs, default=None)


def _gain(traffic: Traffic, setup: Setup) -> float:
    """Under 2 for a model whose recurrent state stays as it is."""
    length = round((traffic.mean_input_len or 4096) + (traffic.mean_output_len or 0))
    sized = setup.with_flags(max_model_len=min(max(length, 16), setup.model.max_model_len))
    return Plan(sized).request_gib / Plan(sized.with_flags(kv_cache_dtype="fp8")).request_gib


def _unplanned(plan: Plan) -> Note:
    """The server runs, so what fails is its description here, or else its FP8 cache."""
    setup, problem = plan.setup, plan.problems[0]
    if not is_plain(plan.settings.kv_dtype):
        return notes.warning(
            "observed_fp8.would_not_start",
            "vLLM would not start with an FP8 cache. {problem}",
            problem=problem,
        )
    if plan.refusals or problem.code in ("state_blocks", "unequal_pages"):
        return notes.warning(
            "observed_fp8.other_flags",
            "Speed is not predicted, as vLLM would not start with the GPU and flags given here. "
            "Give those that the server runs with. {problem}",
            problem=problem,
        )
    gpus = plan.settings.tp * plan.settings.pp
    return notes.warning(
        "observed_fp8.too_few_gpus",
        "Speed is not predicted, as the model and its cache do not fit on {gpus}× {gpu}. The "
        "server must have more GPUs, or larger ones: give its tensor-parallel size, which "
        "is the number of GPUs for each engine.",
        gpu=setup.gpu.name,
        gpus=gpus,
    )


def _speed(traffic: Traffic, setup: Setup, evidence: Evidence) -> list[Note]:
    load, last = traffic.load, traffic.last
    assert load
    if len(last.engines) > 1:
        setup = setup.with_flags(data_parallel_size=len(last.engines))
    setup = setup.with_flags(max_model_len=min(load.longest_len, setup.model.max_model_len))
    if last.kv_tokens:
        # The server's own pool, in place of the one that the planner expects.
        plan = Plan(setup)
        requests = last.kv_tokens / max(len(last.engines), 1) / plan.max_model_len
        pool_bytes = max(round(requests * plan.request_gib * 2**30), 1)
        setup = replace(setup, flags=replace(setup.flags, kv_cache_memory_bytes=pool_bytes))
    comparison = corrected(compare_caches(setup, load)[1], evidence.timings)
    plain, fp8 = comparison.speeds.values()
    for roofline in comparison.rooflines.values():
        if roofline.plan.verdict == "fails":
            return [_unplanned(roofline.plan)]
    return [
        notes.info(
            "observed_fp8.speed",
            "Predicted on {gpus}× {gpu}: {tokens_per_s[1]:,.0f} output tokens a second in place "
            "of {tokens_per_s[0]:,.0f}, the first token after {ttft_ms[1]:,.0f} ms in place of "
            "{ttft_ms[0]:,.0f}, and then one every {tpot_ms[1]:.1f} ms in place of "
            "{tpot_ms[0]:.1f}.{held}",
            held=" That leaves out any gain from more hits." * traffic.hits_may_rise,
            gpu=setup.gpu.name,
            gpus=setup.flags.gpu_count,
            tokens_per_s=(plain.output_tokens_per_s, fp8.output_tokens_per_s),
            ttft_ms=(plain.ttft_ms, fp8.ttft_ms),
            tpot_ms=(plain.tpot_ms, fp8.tpot_ms),
        )
    ]


def _pool(tokens: int, fp8_tokens: int, exact: bool) -> str:
    if exact:
        return f"The cache would hold about {fp8_tokens:,} tokens in place of {tokens:,}."
    return (
        f"The cache would hold up to {fp8_tokens:,} tokens in place of {tokens:,}; less if the "
        "model keeps a recurrent state, and no more if its checkpoint already asks for FP8."
    )


def _relieves(needed: float | None, gain: float) -> str:
    if needed is None:
        return f"With {gain:.1f}× the room, the same traffic would be preempted less often."
    outcome = "is enough" if gain >= needed else "shortens the queue, but does not end it"
    return (
        f"Running everything that waited at the busiest moment takes about {needed:.1f}× today's "
        f"cache. An FP8 cache gives {gain:.1f}×, which {outcome}."
    )
