"""The sidebar that the Speed and Cost pages share, and the stored results behind both."""

from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

import streamlit as st

from workbench.api import measurements, recommendation
from workbench.api.load import make_load, prompt_lengths
from workbench.api.measurements import TimedPoint
from workbench.api.speed import Setup, with_rates
from workbench.core.flags import VllmFlags
from workbench.core.load import (
    DEFAULT_ACCEPTANCE_RATE,
    MAX_CONCURRENCY,
    MAX_PROMPTS,
    MAX_TOKENS,
    Load,
)
from workbench.core.paths import home
from workbench.ui.common import flags_in_force, pickers, state

Number = TypeVar("Number", int, float)

# Opening the store takes as long as drawing a chart, so a run of changes shares one read.
_FRESH_FOR_S = 10
_EXAMPLE_RATE = 50.0
_MTP = '{{"method": "mtp", "num_speculative_tokens": {}}}'


def number(
    label: str, key: str, default: Number, least: Number, most: Number, **options: Any
) -> Number:
    """A number input whose value stands in the URL."""
    chosen = state.number(key, least, most)
    value = default if chosen is None else type(default)(chosen)
    st.number_input(label, least, most, **options, **state.bound(key, value))
    return value


def pick_question(for_fleet: bool = False) -> tuple[Setup, Load] | None:
    """None after an error has been shown. A fleet needs a rate, and its parallelism is searched."""
    setup = pickers.pick_setup()
    # Each variant sets its own cache, so the one chosen on Memory is not in force here.
    flags_in_force.show(without=["kv_cache_dtype"])
    input_len = number("Prompt (tokens)", "input_len", 4096, 1, MAX_TOKENS)
    output_len = number("Output (tokens)", "output_len", 256, 1, MAX_TOKENS)
    load = _arrivals(input_len, output_len, for_fleet)
    if setup is None:
        return None
    with st.expander("Lengths and traffic"):
        load = _prompt_file(_traffic(load), setup)
    with st.expander("More", expanded=setup.gpu.bandwidth_gb_s is None):
        _server_options(setup.flags, for_fleet)
        asked, acceptance_rate = _speculation(setup)
        asked = with_rates(asked, *pick_rates(setup))
    return asked, replace(load, acceptance_rate=acceptance_rate)


def _optional(label: str, key: str, least: Number, most: Number, **options: Any) -> Number | None:
    chosen = state.number(key, least, most)
    value = None if chosen is None else type(least)(chosen)
    st.number_input(label, least, most, None, **options, **state.bound(key, value))
    return value


def _share(
    label: str, key: str, default: float, most: float, step: float = 10.0, **options: Any
) -> float:
    """Entered as a percentage. The URL has the share, as the command line does."""
    chosen = state.number(key, 0.0, most)
    share = default if chosen is None else chosen
    binding = state.bound(key, round(100.0 * share, 4), lambda percent: round(percent / 100, 6))
    st.number_input(label, 0.0, 100.0 * most, step=step, format="%g", **options, **binding)
    return share


def _arrivals(input_len: int, output_len: int, for_fleet: bool) -> Load:
    rate: float | None
    field = ("Requests a second", "request_rate")
    if for_fleet:
        why = "Over all replicas. Requests arrive at random."
        rate = number(*field, _EXAMPLE_RATE, 0.0001, 1e6, step=1.0, format="%g", help=why)
    else:
        why = "Requests arrive at random, at this rate. Empty, each client waits for its answer."
        empty = "no fixed rate"
        rate = _optional(*field, 0.0001, 1e6, step=1.0, format="%g", placeholder=empty, help=why)
    if rate is None:
        why = "Requests in flight at once."
        clients = number("Concurrency", "concurrency", 16, 1, MAX_CONCURRENCY, help=why)
        return Load(input_len, output_len, clients)
    cap = _optional("Most in flight", "concurrency_cap", 1, MAX_CONCURRENCY, placeholder="no cap")
    why = "1 is random. Less is burstier, and more is steadier."
    burstiness = number("Burstiness", "burstiness", 1.0, 0.01, 1000.0, step=0.1, help=why)
    return make_load(input_len, output_len, cap, request_rate=rate, burstiness=burstiness)


def _traffic(load: Load) -> Load:
    why = "The standard deviation of lengths, as a share of their mean. Chat has about 100%."
    cv = _share("Long tail of lengths (%)", "length_cv", 0.0, 5.0, step=25.0, help=why)
    why = "Lengths vary evenly within this share of their mean. A long tail takes its place."
    ratio = _share("Even spread (%)", "random_range_ratio", 0.0, 0.99, help=why, disabled=cv > 0)
    why = "The share of each prompt that hits the prefix cache."
    shared = _share("Shared prefix (%)", "prefix_share", 0.0, 1.0, help=why)
    count = _optional("Requests in all", "num_prompts", 1, MAX_PROMPTS, placeholder="no end")
    ratio = 0.0 if cv else ratio
    return replace(
        load, length_cv=cv, random_range_ratio=ratio, prefix_share=shared, num_prompts=count
    )


def _prompt_file(load: Load, setup: Setup) -> Load:
    upload = st.file_uploader("Lengths from your prompts", help="They replace the prompt length.")
    if upload is None:
        return load
    lengths, estimated = _lengths(upload.getvalue(), upload.name, setup.model.name)
    mean = round(fmean(lengths))
    st.caption(f"Prompts have {min(lengths):,} to {max(lengths):,} tokens, {mean:,} on average.")
    return replace(load, input_len=mean, input_lens=lengths, lens_estimated=estimated)


@st.cache_data(max_entries=4, show_spinner="Counting tokens")
def _lengths(content: bytes, name: str, model: str) -> tuple[tuple[int, ...], bool]:
    from workbench.api.prompts import open_upload

    return prompt_lengths(open_upload(content, name).prompts, model)


def _server_options(flags: VllmFlags, for_fleet: bool) -> None:
    if not for_fleet:
        number("GPUs (tensor parallel)", "tensor_parallel_size", 1, 1, 1024)
    st.checkbox(
        "Eager mode",
        help="`--enforce-eager`: no compilation and no CUDA graphs.",
        **state.bound("enforce_eager", bool(flags.enforce_eager), lambda on: on or None),
    )


def _speculation(setup: Setup) -> tuple[Setup, float]:
    """The what-if has a key of its own, since Memory and Run take `speculative_config` as real."""
    if not setup.flags.speculation:
        why = "A what-if: draft tokens that each step checks."
        drafts = number("Speculative tokens", "what_if_draft_tokens", 0, 0, 16, help=why)
        if not drafts:
            return setup, DEFAULT_ACCEPTANCE_RATE
        setup = setup.with_flags(speculative_config=_MTP.format(drafts))
    why = "The share of draft tokens that the model keeps."
    return setup, _share(
        "Acceptance rate (%)", "acceptance_rate", DEFAULT_ACCEPTANCE_RATE, 1.0, step=5.0, help=why
    )


def pick_rates(setup: Setup) -> list[float | None]:
    """Asked only where the catalogue lacks them, and kept for that card alone."""
    labels = {"bandwidth_gb_s": "Memory bandwidth (GB/s)", "bf16_tflops": "Dense BF16 (TFLOPS)"}
    if state.get("rates_of") not in (None, setup.gpu.name):
        state.put(rates_of=None, **dict.fromkeys(labels))
    rates: list[float | None] = []
    for key, label in labels.items():
        rate = None
        if getattr(setup.gpu, key) is None:
            rate = state.number(key, 0.01, 1e6)
            st.number_input(label, 0.01, 1e6, None, placeholder="unknown", **state.bound(key, rate))
        rates.append(rate)
    state.put(rates_of=setup.gpu.name if any(rates) else None)
    return rates


def stored_points(fresh: bool = False) -> list[TimedPoint]:
    if fresh:
        _points.clear()
    return _points(str(home()))


def stored_results() -> tuple[list[TimedPoint], list[recommendation.VerdictRow]]:
    return stored_points(), _verdicts(str(home()))


@st.cache_resource(ttl=_FRESH_FOR_S, show_spinner=False)
def _points(folder: str) -> list[TimedPoint]:
    return measurements.stored_points()


# Apart from the points, because this scans every token and only the recommendation needs it.
@st.cache_resource(ttl=_FRESH_FOR_S, show_spinner=False)
def _verdicts(folder: str) -> list[recommendation.VerdictRow]:
    return recommendation.stored_verdicts()
