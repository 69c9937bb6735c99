"""The Speed page's predicted views, each with what is stored and published laid over it."""

from typing import Any

import streamlit as st

from workbench.api import measurements
from workbench.api.recommendation import recommend_for
from workbench.core.load import Load
from workbench.decision.recommendation import PRIORITIES, PRIORITY_WORDS
from workbench.memory.setup import Setup
from workbench.performance.analysis import speed_findings
from workbench.performance.analysis.latency import Point
from workbench.performance.predict.comparison import SpeedComparison, compare_pairs
from workbench.performance.published import Published, published_for
from workbench.ui.common import choices, speed_inputs, state
from workbench.ui.common.blocks import bullets, lead, show_advice, table
from workbench.views.performance import charts

_FIGURE_NAMES = {
    "Throughput": "output_tokens_per_s",
    "Time to first token": "ttft_ms",
    "Time per output token": "tpot_ms",
}


def show_context(setup: Setup, load: Load) -> None:
    comparison = compare_pairs(setup, load, skip_windows=True)
    points, published = _evidence(setup)
    baseline, (variant, *other_caches) = comparison.baseline, comparison.cache_only
    lead(
        f"Predicted: for one request, {comparison.break_even(variant).describe(variant, baseline)}"
    )
    lines = [line for each in published for line in each.lines]
    st.plotly_chart(charts.context_figure(comparison, points, lines), key="speed-chart")

    notes = [f"Predicted: {comparison.break_even(n).describe(n, baseline)}" for n in other_caches]
    if load.concurrency > 1:
        loaded = comparison.break_even(variant, load.concurrency).describe(variant, baseline)
        notes.append(f"Predicted: with {load.concurrency:,} requests at once, {loaded}")
    if points:
        stored = measurements.pooled(points)
        notes += [
            f"{stored.origin.capitalize()}: {found.describe(name, stored.rows[0]['variant'])}"
            for name, found in speed_findings.break_evens(stored.rows).items()
        ]
    bullets(notes + _claims(published) + measurements.assumptions(points))
    st.markdown(
        f"**Prefill and decode apart**, for one prompt of {load.input_len:,} tokens (predicted)"
    )
    table([_prefill_and_decode(comparison, name) for name in comparison.rooflines])
    show_advice(comparison)


def show_concurrency(setup: Setup, load: Load) -> None:
    comparison = compare_pairs(setup, load)
    points, published = _evidence(setup)
    speeds, baseline = comparison.speeds, comparison.baseline
    best = max(speeds, key=lambda name: (speeds[name].fits, speeds[name].output_tokens_per_s))
    sentence = (
        f"Predicted: at concurrency {load.concurrency:,}, {best} gives the most, "
        f"{speeds[best].output_tokens_per_s:,.0f} output tokens a second"
    )
    if best != baseline and speeds[baseline].fits:
        sentence += f", against {speeds[baseline].output_tokens_per_s:,.0f} for {baseline}"
    lead(f"{sentence}." if speeds[best].fits else "One request does not fit under any variant.")
    figure = _FIGURE_NAMES[choices.tabs("Figure", "speed_figure", list(_FIGURE_NAMES))]
    lengths = (load.input_len, load.output_len)
    same = [each for each in published if (each.input_len, each.output_len) == lengths]
    given = [point for each in same for point in each.points]
    st.plotly_chart(charts.load_figure(comparison, figure, points, given), key="speed-chart")
    notes = _claims(same) + measurements.assumptions(points)
    if points or any(each.points for each in published if each not in same):
        notes.append(
            "Measured and published points are drawn when their prompt and output lengths match "
            "the sidebar's. The Measurements and Published views have the others."
        )
    bullets(notes)
    show_advice(comparison)


def show_bandwidth(setup: Setup, load: Load) -> None:
    comparison = compare_pairs(setup, load)
    points, published = _evidence(setup)
    achieved = comparison.at(1)[comparison.baseline].achieved_bandwidth_gb_s
    peak = setup.gpu.bandwidth_gb_s or achieved
    lead(
        f"Predicted: decoding one request, {comparison.baseline} reads {achieved:,.0f} GB/s, "
        f"{achieved / peak:.0%} of the card's peak."
    )
    lines = [line for each in published for line in each.lines]
    st.plotly_chart(charts.bandwidth_figure(comparison, points, lines), key="speed-chart")
    st.caption(
        "Bytes of weights and cache in a step, which are always computed, over the step's time. "
        "The rest of the time is the fixed cost of each kernel, which FP8 does not shrink: a "
        "variant can be faster and still be further from the peak."
    )
    bullets(measurements.assumptions(points))
    show_advice(comparison)


def show_recommendation(setup: Setup, load: Load) -> None:
    chosen = state.get("priority")
    priority = chosen if chosen in PRIORITIES else "throughput"
    found = recommend_for(setup, load, priority, speed_inputs.stored_results())
    lead(found.sentence)
    st.radio(
        "What comes first",
        PRIORITIES,
        format_func=lambda name: PRIORITY_WORDS[name].capitalize(),
        horizontal=True,
        **state.bound("priority", priority),
    )
    table([_candidate_row(row) for row in found.table])
    bullets(found.reasons)
    if found.command:
        st.code(found.command, language="bash", wrap_lines=True)
        st.markdown("**Still unmeasured**")
        bullets(found.unmeasured)
        variants = " ".join(each.variant for each in found.candidates)
        if st.button("Check it on Run"):
            state.put(variants=variants)
            st.switch_page("pages/run.py")


def _candidate_row(row: dict[str, Any]) -> dict[str, str]:
    verdict = row["quality"] and f"{row['quality'].replace('_', ' ')} ({row['quality_origin']})"
    return {
        "Weights/cache": row["variant"],
        "Requests that fit (predicted)": f"{row['capacity_requests']:,.1f}",
        "First token (ms)": f"{row['ttft_ms']:,.0f}",
        "Per token (ms)": f"{row['tpot_ms']:,.1f}",
        "Tokens/s": f"{row['output_tokens_per_s']:,.0f}",
        "Speed is": row["speed_origin"],
        "Quality": verdict or ("the baseline" if row["is_baseline"] else "not measured"),
    }


def _prefill_and_decode(comparison: SpeedComparison, name: str) -> dict[str, str]:
    tradeoff = comparison.tradeoff(name)
    payback = tradeoff.payback_output_tokens
    return {
        "Weights/cache": name,
        "Time to first token (ms)": f"{tradeoff.ttft_ms:,.0f}",
        "Gap between tokens (ms)": f"{tradeoff.itl_ms:,.2f}",
        "Output that repays a slower prefill": {0: "not slower", None: "never"}.get(payback)
        or f"{payback:,} tokens",
    }


def _evidence(setup: Setup) -> tuple[list[Point], list[Published]]:
    """What others and this user have timed for the same model, card and execution mode."""
    flags = setup.flags
    published = [
        each
        for each in published_for(setup.model.name, setup.gpu.name)
        if flags.gpu_count == 1
        and bool(each.flags.get("enforce_eager")) == bool(flags.enforce_eager)
    ]
    return measurements.points_for(speed_inputs.stored_points(), setup), published


def _claims(published: list[Published]) -> list[str]:
    return [f"Published ({each.source}): {each.claim}" for each in published]
