"""The front page's question: a model, a GPU and a kind of load."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from workbench.api import memory
from workbench.api.load import make_load
from workbench.api.load_kinds import LOAD_KINDS, kind_of
from workbench.api.memory import Setup
from workbench.core.load import MAX_CONCURRENCY, MAX_PROMPTS, MAX_TOKENS, Load
from workbench.ui.common import flags_in_force, pickers, state
from workbench.ui.common.text import plain
from workbench.views.decision.load_kinds import assumed_words
from workbench.views.sentences.decision import PRIORITY_WORDS

_OWN = "own"
# The keys that Speed, Cost and Size read a load from, with their limits.
_LOAD_KEYS = {
    "input_len": (1, MAX_TOKENS),
    "output_len": (1, MAX_TOKENS),
    "concurrency": (1, MAX_CONCURRENCY),
    "request_rate": (0.0001, 1e6),
    "concurrency_cap": (1, MAX_CONCURRENCY),
    "burstiness": (0.01, 1000),
    "length_cv": (0, 5),
    "random_range_ratio": (0, 0.99),
    "prefix_share": (0, 1),
    "num_prompts": (1, MAX_PROMPTS),
}


@dataclass(frozen=True)
class Question:
    setup: Setup
    load: Load
    priority: str
    gpu_per_hour: float | None
    targets_ms: tuple[float, float]  # the p95s of the first token, and of each after it


def ask() -> Question | None:
    """None after a message has said what is missing."""
    load, price = _load(), state.number("gpu_per_hour", 0, 1e4)
    kind = _OWN if state.get("load") == _OWN else kind_of(load) or _OWN
    targets = state.number("ttft_ms", 1, 1e7) or 2000, state.number("tpot_ms", 1, 1e5) or 50
    columns = st.columns([3.9, 2.5, 1.0, 1.6, 1.7, 1.3])
    with columns[0]:
        model = pickers.pick_model(roomy=True)
    with columns[1]:
        gpu = pickers.pick_gpu(roomy=True)
    flags = state.flags()
    count = flags.tensor_parallel_size or 1
    columns[2].number_input(
        "GPUs",
        1,
        max(1024, count),
        help="For one server: `--tensor-parallel-size`.",
        **state.bound("tensor_parallel_size", count, lambda n: n if n > 1 else None),
    )
    with columns[3]:
        _pick_kind(kind)
    columns[4].number_input(
        "One GPU (\\$ an hour)",
        0.0,
        1e4,
        None,
        step=0.1,
        placeholder="no price",
        **state.bound("gpu_per_hour", price),
    )
    with columns[5]:
        version = pickers.pick_version()
    if kind == _OWN:
        _own_load(load, targets)
    if model is None or gpu is None or version is None:
        return None
    weights_gib = state.number("weights_gib", 0.01, 100_000)
    setup = memory.make_setup(
        model, gpu, vllm_version=version, weights_gib=weights_gib, **flags.options()
    )
    _in_force(load, kind)
    priority = state.get("priority") if state.get("priority") in PRIORITY_WORDS else "throughput"
    return Question(setup, load, priority, price, targets)


def _load() -> Load:
    if not any(state.get(key) for key in _LOAD_KEYS):
        _put_kind("chat")
    given: dict[str, Any] = {key: state.number(key, *span) for key, span in _LOAD_KEYS.items()}
    for key in ("input_len", "output_len", "concurrency", "concurrency_cap", "num_prompts"):
        given[key] = given[key] and int(given[key])
    clients, cap = given.pop("concurrency") or 16, given.pop("concurrency_cap")
    given["input_len"], given["output_len"] = given["input_len"] or 4096, given["output_len"] or 256
    if given["length_cv"]:
        given["random_range_ratio"] = None
    return make_load(concurrency=cap if given["request_rate"] else clients, **given)


def _put_kind(name: str) -> None:
    """A kind stands in the URL as its figures, so that every page shows the same load."""
    if name == _OWN:
        state.put(load=_OWN)
        return
    load = LOAD_KINDS[name].load
    kept = ("input_len", "output_len", "concurrency", "length_cv", "prefix_share")
    figures = {key: getattr(load, key) or None for key in kept}
    state.put(**dict.fromkeys(["load", *_LOAD_KEYS]) | figures)


def _pick_kind(kind: str) -> None:
    titles = {name: each.title for name, each in LOAD_KINDS.items()} | {_OWN: "Your own"}
    assumed = (f"**{e.title}** assumes {assumed_words(e.load)}." for e in LOAD_KINDS.values())
    binding = state.bound("load", kind)
    st.selectbox(
        "Load",
        titles,
        format_func=titles.__getitem__,
        help="\n\n".join(assumed),
        **binding | {"on_change": lambda: _put_kind(st.session_state[binding["key"]])},
    )


def _own_load(load: Load, targets_ms: tuple[float, float]) -> None:
    def count(label: str, key: str, value: float, most: int = MAX_TOKENS) -> None:
        st.number_input(label, 1, most, **state.bound(key, int(value)))

    def percent(label: str, key: str, share: float, most: int) -> None:
        bound = state.bound(key, round(100 * share), lambda each: each / 100 or None)
        st.number_input(label, 0, most, step=10, **bound)

    with st.container(horizontal=True):
        count("Prompt (tokens)", "input_len", load.input_len)
        count("Reply (tokens)", "output_len", load.output_len)
        percent("Lengths vary (%)", "length_cv", load.length_cv, 500)
        percent("Prompt cached (%)", "prefix_share", load.prefix_share, 100)
        st.number_input(
            "Requests a second",
            0.0001,
            1e6,
            None,
            step=1.0,
            format="%g",
            placeholder="no fixed rate",
            help="With a rate, cost is the number of GPUs that carry it.",
            **state.bound("request_rate", load.request_rate),
        )
        if load.request_rate:
            count("First token, p95 (ms)", "ttft_ms", targets_ms[0], 10**7)
            count("Each after, p95 (ms)", "tpot_ms", targets_ms[1], 10**5)
        else:
            count("Requests at once", "concurrency", load.concurrency, MAX_CONCURRENCY)


def _in_force(load: Load, kind: str) -> None:
    """What the answer assumes beside the fields, including settings made on other pages."""
    lead = "Your load has" if kind == _OWN else f"{LOAD_KINDS[kind].title} assumes"
    said = f"{lead} {assumed_words(load)}."
    st.caption(plain(said))
    flags_in_force.show(without=["tensor_parallel_size"])
