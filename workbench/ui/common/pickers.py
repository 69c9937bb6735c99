"""The model, GPU and release pickers that several pages share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from workbench.api import memory
from workbench.api.memory import Gpu, Model, Setup
from workbench.core import releases
from workbench.core.errors import InputError
from workbench.core.fields import Option, options_of
from workbench.core.releases import Version
from workbench.core.setup_options import ForSpeed
from workbench.ui.common import access, fields, state
from workbench.ui.common.state import DEFAULT_GPU, DEFAULT_MODEL
from workbench.ui.common.text import errors_shown, plain

# About what a field in the sidebar shows before it cuts a name off.
_SIDEBAR_LETTERS = 24


def pick_setup(default_model: str = DEFAULT_MODEL) -> Setup | None:
    """The three pickers with the flags chosen so far, or None after an error has been shown."""
    model, gpu, version = pick_model(default_model), pick_gpu(), pick_version()
    if model is None or gpu is None or version is None:
        return None
    return setup_of(model, gpu, version)


def setup_of(model: Model, gpu: Gpu, version: Version | str | None) -> Setup:
    """With the flags and the figures of your own that were chosen so far."""
    weights_gib = state.number("weights_gib", 0.01, 100_000)
    flags = state.flags().given()
    setup = memory.make_setup(model, gpu, vllm_version=version, weights_gib=weights_gib, **flags)
    if not state.get("measured_overhead"):
        return setup
    from workbench.api.startups import overhead_shift_gib

    return replace(setup, overhead_shift_gib=overhead_shift_gib(setup))


def chosen_setup() -> Setup:
    """As the pickers would give it, for a view that does not draw them."""
    model = memory.load_model(state.get("model", DEFAULT_MODEL), local_files=not access.read_only())
    gpu = memory.find_gpu(
        state.get("gpu", DEFAULT_GPU), state.number("gpu_memory_gib", 0.1, 100_000)
    )
    return with_rates(setup_of(model, gpu, state.get("vllm_version")), fields.value_of)


def with_rates(setup: Setup, read: Callable[[Option], float | None] = fields.field) -> Setup:
    """Asked only where the catalogue lacks them, and kept for that card alone."""
    options = {name: each for name, each in options_of(ForSpeed).items() if each.label}
    if state.get("rates_of") not in (None, setup.gpu.name):
        state.put(rates_of=None, **dict.fromkeys(options))
    lacking = (name for name in options if getattr(setup.gpu, name) is None)
    rates: dict[str, Any] = {name: read(options[name]) for name in lacking}
    state.put(rates_of=setup.gpu.name if any(rates.values()) else None)
    return replace(setup, gpu=replace(setup.gpu, **rates))


def pick_model(default: str = DEFAULT_MODEL, roomy: bool = False) -> Model | None:
    """`roomy` is for a wide field in a row, which shows a whole name and has no space below."""
    chosen = state.get("model", default)
    chosen = memory.catalogue_name(chosen) or chosen
    st.selectbox(
        "Model",
        _with(memory.model_names(), chosen),
        accept_new_options=True,
        help="Choose one, or type a Hugging Face id, a folder or the path of a config.json.",
        **state.bound("model", chosen),
    )
    if not roomy:
        spell_out(chosen)
    with errors_shown():
        # A visitor from another machine may not read this one's files.
        return memory.load_model(chosen, local_files=not access.read_only())
    return None


def pick_gpu(roomy: bool = False) -> Gpu | None:
    """`roomy` is as for `pick_model`."""
    detected = {gpu.name: gpu for gpu in memory.detected_gpus()}
    chosen = state.get("gpu") or next(iter(detected), DEFAULT_GPU)
    try:
        known: Gpu | None = detected.get(chosen) or memory.find_gpu(chosen)
    except InputError:
        known = None
    chosen = known.name if known else chosen
    st.selectbox(
        "GPU",
        _with(list(dict.fromkeys([*detected, *memory.gpu_names()])), chosen),
        accept_new_options=True,
        help="Choose one, or type any name for a custom card.",
        **state.bound("gpu", chosen),
    )
    state.put(gpu=chosen)
    if chosen in detected:
        st.caption(plain(f"{chosen}, detected on this machine."))
    elif not roomy:
        spell_out(chosen)
    memory_gib = state.number("gpu_memory_gib", 0.1, 100_000)
    if known is None or memory_gib is not None or (known.memory_estimated and not roomy):
        st.number_input(
            "GPU memory (GiB)",
            0.1,
            100_000.0,
            value=None,
            placeholder=f"{known.memory_gib:.2f}, estimated" if known else None,
            help="The total that CUDA reports, about 0.45 GiB below nvidia-smi's.",
            **state.bound("gpu_memory_gib", memory_gib),
        )
    if known is None and memory_gib is None:
        st.info("This card is not in the catalogue. Enter its memory.")
        return None
    return memory.find_gpu(known or chosen, memory_gib)


def pick_version() -> Version | None:
    chosen = state.get("vllm_version") or str(releases.default_version())
    minors = range(releases.NEWEST.minor, releases.OLDEST.minor - 1, -1)
    st.selectbox(
        "vLLM release",
        _with([str(Version(0, minor)) for minor in minors], chosen),
        accept_new_options=True,
        help="Defaults and overhead differ between releases. You can type any version.",
        **state.bound("vllm_version", chosen),
    )
    with errors_shown():
        return releases.parse_version(chosen)
    return None


def spell_out(name: str) -> None:
    """Repeats a name below its field, if a narrow field would cut it off."""
    if len(name) > _SIDEBAR_LETTERS:
        st.caption(plain(name))


def _with(options: list[str], chosen: str) -> list[str]:
    return options if chosen in options else [chosen, *options]
