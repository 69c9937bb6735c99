"""The Run page's options for a speed experiment."""

from typing import Any

import streamlit as st

from workbench import catalog
from workbench.break_even import EAGER_ADVICE
from workbench.experiments.speed_spec import DEFAULT_CONCURRENCIES, SpeedSpec
from workbench.ui.access import READ_ONLY_HELP, read_only
from workbench.ui.text import plain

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
    concurrencies = left.multiselect(
        "Concurrency sweep",
        [str(2**power) for power in range(10)],
        [*map(str, DEFAULT_CONCURRENCIES)],
        accept_new_options=True,
        placeholder="none",
        help="Requests in flight at once.",
    )
    contexts = right.multiselect(
        "Context sweep (tokens)",
        ["auto", *(str(2**power) for power in range(8, 18))],
        ["auto"],
        accept_new_options=True,
        placeholder="none",
        help="Prompt lengths, one request at a time. `auto` is four lengths up to 32,000.",
    )
    lengths = [length for length in contexts if length != "auto"]
    sweeps = {"concurrencies": concurrencies, "contexts": lengths or (None if contexts else [])}
    options = _options(attached=bool(fields["urls"]))
    if fields["flags"].enforce_eager or "--enforce-eager" in fields["extra_args"]:
        st.warning(plain(EAGER_ADVICE))
    locked = read_only()
    if st.button(
        "Measure", type="primary", disabled=locked, help=READ_ONLY_HELP if locked else None
    ):
        return SpeedSpec.checked(**fields | sweeps | options)
    return None


def _options(attached: bool) -> dict[str, Any]:
    with st.expander("Options"):
        first, second, third = st.columns(3)
        options: dict[str, Any] = {
            "name": first.text_input("Name", placeholder="optional").strip() or None,
            "input_len": second.number_input(
                "Prompt in the concurrency sweep (tokens)", 1, value=128
            ),
            "output_len": third.number_input("Output (tokens)", 2, value=128),
            "repeats": first.number_input("Repeats", 1, 100, 2),
            "requests_per_client": second.number_input("Requests from each client", 1, 1000, 4),
            "prefix_tokens": third.number_input(
                "Prefix-cache experiment (tokens)",
                min_value=1,
                value=None,
                placeholder="off",
                help="Times a repeated prompt of this length against a new one.",
            ),
            "load_generator": first.selectbox(
                "Load generator", list(_GENERATORS), format_func=_GENERATORS.__getitem__
            ),
        }
        if attached:
            names = catalog.gpu_names()
            options["gpu"] = second.selectbox(
                "The servers' GPU", names, None, accept_new_options=True
            )
        else:
            why = "One start of a server can differ from the next by more than its repeats do."
            options["starts"] = second.number_input("Fresh server starts", 1, 20, 1, help=why)
    return options
