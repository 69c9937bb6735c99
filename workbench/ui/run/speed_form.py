"""The Run page's options for a speed experiment."""

from dataclasses import replace
from typing import Any

import streamlit as st

from workbench.api.speed_request import DEFAULT_CONCURRENCIES, EAGER_NOTE, SpeedSpec, gpu_names
from workbench.ui.common import choices, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.fields import number
from workbench.ui.common.text import plain

_GENERATORS = {"auto": "vllm bench serve, where it is installed", "built-in": "Built in"}


def speed_form(fields: dict[str, Any]) -> SpeedSpec | None:
    """`fields` are an `EngineSpec`'s. Returns a request once the button is pressed."""
    if fields["engine"] != "vllm":
        st.info(
            "Emulated FP8 says nothing about speed. Choose vLLM in the sidebar, or attach running "
            "servers. Without a GPU, the Speed page predicts it."
        )
        return None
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
    sweeps = {"concurrencies": concurrencies, "contexts": lengths or (None if contexts else [])}
    options = _options(fields)
    if fields["flags"].enforce_eager or "--enforce-eager" in fields["extra_args"]:
        st.warning(plain(EAGER_NOTE.text))
    locked = read_only()
    if st.button(
        "Measure", type="primary", disabled=locked, help=READ_ONLY_HELP if locked else None
    ):
        return SpeedSpec.checked(**fields | sweeps | options)
    return None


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


def _optional(label: str, key: str, most: int, **options: Any) -> int | None:
    chosen = state.number(key, 1, most)
    value = None if chosen is None else int(chosen)
    st.number_input(label, 1, most, None, **options, **state.bound(key, value))
    return value


def _options(fields: dict[str, Any]) -> dict[str, Any]:
    """The keys start with `bench_`, as the Speed page's lengths are those of another question."""
    first, second, third = st.expander("Options").columns(3)
    with first:
        name = state.get("bench_name", "")
        st.text_input("Name", placeholder="optional", **state.bound("bench_name", name))
        options: dict[str, Any] = {
            "name": name.strip() or None,
            "repeats": number("Repeats", "bench_repeats", 2, 1, 100),
            "load_generator": choices.select("Load generator", "bench_generator", _GENERATORS),
        }
    with second:
        label = "Prompt in the concurrency sweep (tokens)"
        options["input_len"] = number(label, "bench_input_len", 128, 1, 2**24)
        label = "Requests from each client"
        options["requests_per_client"] = number(label, "bench_requests", 4, 1, 1000)
    with third:
        options["output_len"] = number("Output (tokens)", "bench_output_len", 128, 2, 2**20)
        options["prefix_tokens"] = _optional(
            "Prefix-cache experiment (tokens)",
            "bench_prefix_tokens",
            2**24,
            placeholder="off",
            help="Times a repeated prompt of this length against a new one.",
        )
    if not fields["urls"]:
        why = "One start of a server can differ from the next by more than its repeats do."
        with second:
            starts = number("Fresh server starts", "bench_starts", 1, 1, 20, help=why)
        return options | {"starts": starts}
    gpu = state.get("bench_gpu")
    second.selectbox(
        "The servers' GPU",
        list(dict.fromkeys(filter(None, [*gpu_names(), gpu]))),
        None,
        accept_new_options=True,
        **state.bound("bench_gpu", gpu),
    )
    with third:
        count = _optional("GPUs behind each server", "bench_gpus", 1024, placeholder="assume one")
    return options | {"gpu": gpu, "flags": replace(fields["flags"], tensor_parallel_size=count)}
