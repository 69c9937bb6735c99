"""The Run page's options for a speed experiment."""

from dataclasses import replace
from typing import Any

import streamlit as st

from workbench.api.speed_request import (
    DEFAULT_CONCURRENCIES,
    EAGER_NOTE,
    SpeedSpec,
    gpu_names,
    sent_as,
)
from workbench.core.fields import Option, options_of
from workbench.core.run_options import (
    ForTimings,
)
from workbench.ui.common import asked, choices, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.fields import field
from workbench.ui.common.text import plain

_GENERATORS = {"auto": "vllm bench serve, where it is installed", "built-in": "Built in"}
_GPUS = Option(
    "bench_gpus", None, int, "", "GPUs behind each server", (1, 1024), empty="assume one"
)


def speed_form(fields: dict[str, Any]) -> SpeedSpec | None:
    """`fields` are an `EngineSpec`'s. Returns a request once the button is pressed."""
    if fields["engine"] != "vllm":
        st.info(
            "Emulated FP8 says nothing about speed. Choose vLLM in the sidebar, or attach running "
            "servers. Without a GPU, the Speed page predicts it."
        )
        return None
    own_load = None
    if choices.tabs("What to send", "bench_load", ["Sweeps", "Your load"]) == "Your load":
        own_load = asked.load(fleet=False)
        st.markdown(plain(f"As on Overview: {own_load.words}."))
    sweeps = {} if own_load else _sweeps()
    options = _options(fields, with_lengths=not own_load)
    if fields["flags"].enforce_eager or "--enforce-eager" in fields["extra_args"]:
        st.warning(plain(EAGER_NOTE.text))
    locked = read_only()
    pressed = st.button(
        "Measure", type="primary", disabled=locked, help=READ_ONLY_HELP if locked else None
    )
    if not pressed or locked:
        return None
    return SpeedSpec.checked(**fields | options | (sent_as(own_load) if own_load else sweeps))


def _sweeps() -> dict[str, Any]:
    left, right = st.columns(2)
    with left:
        concurrencies = _sweep(
            "Concurrency sweep",
            "bench_concurrencies",
            [str(2**power) for power in range(10)],
            [*map(str, DEFAULT_CONCURRENCIES)],
            "Requests in flight at once.",
        )
    with right:
        contexts = _sweep(
            "Context sweep (tokens)",
            "bench_contexts",
            ["auto", *(str(2**power) for power in range(8, 18))],
            ["auto"],
            "Prompt lengths, one request at a time. `auto` is four lengths up to 32,000, or as "
            "far as the model and the GPU's memory reach.",
        )
    lengths = [length for length in contexts if length != "auto"]
    return {"concurrencies": concurrencies, "contexts": lengths or (None if contexts else [])}


def _sweep(label: str, key: str, offered: list[str], default: list[str], why: str) -> list[str]:
    # An empty choice would leave the URL, and bring the default back.
    words = dict.fromkeys(state.get(key, "").split() or default)
    chosen = [word for word in words if word != "none"]
    st.multiselect(
        label,
        list(dict.fromkeys([*offered, *chosen])),
        accept_new_options=True,
        placeholder="none",
        help=why,
        **state.bound(key, chosen, lambda picked: picked or "none"),
    )
    return chosen


def _counts(*names: str) -> dict[str, int | None]:
    keys = {name: f"bench_{name.removesuffix('_per_client')}" for name in names}
    return {name: field(options_of(ForTimings)[name], name=key) for name, key in keys.items()}


def _options(fields: dict[str, Any], with_lengths: bool) -> dict[str, Any]:
    """The keys start with `bench_`, as the Speed page's lengths are those of another question."""
    first, second, third = st.expander("Options").columns(3)
    with first:
        name = state.get("bench_name", "")
        st.text_input("Name", placeholder="optional", **state.bound("bench_name", name))
        options: dict[str, Any] = {
            "name": name.strip() or None,
            **_counts("repeats"),
            "load_generator": choices.select("Load generator", "bench_generator", _GENERATORS),
        }
    with third:
        options |= _counts(*["output_len", "prefix_tokens"] * with_lengths)
    with second:
        options |= _counts(*["input_len"] * with_lengths, "requests_per_client")
        if not fields["urls"]:
            return options | _counts("starts")
    gpu = state.get("bench_gpu")
    second.selectbox(
        "The servers' GPU",
        list(dict.fromkeys(filter(None, [*gpu_names(), gpu]))),
        None,
        accept_new_options=True,
        **state.bound("bench_gpu", gpu),
    )
    with third:
        count = field(_GPUS)
    return options | {"gpu": gpu, "flags": replace(fields["flags"], tensor_parallel_size=count)}
