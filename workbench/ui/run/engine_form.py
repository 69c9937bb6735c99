"""The Run page's settings: model, engine and variants."""

import re
import shlex
from typing import Any
from urllib.parse import unquote

import streamlit as st

from workbench.api.finding_out import STAND_IN
from workbench.api.jobs import EngineSpec
from workbench.api.launch import default_engine, model_source, possible_pairs
from workbench.api.machine import this_machine
from workbench.api.run_choices import (
    ALLOWED,
    API_KEY_VARIABLE,
    DEFAULT_MODEL,
    allowed_arguments,
    catalogue_name,
    model_names,
)
from workbench.core.arm_options import without_url
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.variants import FOUR_PAIRS, SET_BY_VARIANTS, parse_variant
from workbench.ui.common import flags_in_force, state
from workbench.ui.common.access import read_only
from workbench.ui.common.pickers import spell_out
from workbench.ui.common.text import plain

_ENGINES = {
    "torch": "torch: emulates FP8 on any machine",
    "vllm": "vLLM: starts a server for each variant",
    "attach": "vLLM servers that are already running",
}
_OFFERED_VARIANTS = (
    *FOUR_PAIRS,
    "bf16/fp8,scales=dataset",
    "bf16/fp8,scales=dataset,granularity=head",
    "bf16/fp8,query=fp8",
    "bf16/fp8,skip=0+1",
    "bf16/fp8_e5m2",
    "bf16/int8",
    "bf16/fp8_per_token_head",
    "bf16/int4_per_token_head",
    "bf16/nvfp4",
)


def engine_form() -> dict[str, Any]:
    """Draws the settings, and returns keywords for `api.launch.engine_fields`."""
    model = _model()
    engine = _engine()
    variants = _variants(possible_pairs(model_source(model), engine))
    options: dict[str, Any] = {"model": model, "variants": variants, "engine": "torch"}
    if engine == "attach":
        options |= {"engine": "vllm", "urls": _urls(variants)}
    elif engine == "vllm":
        options |= {"engine": "vllm", **_vllm_settings()}
    return options


def fill_engine_form(spec: EngineSpec) -> None:
    """Have the form show a request from the user's own store. Call it before the form is drawn."""
    engine = "attach" if any(spec.urls) else spec.engine
    if not (state.get("stand_in_for") and spec.model == STAND_IN and engine == "torch"):
        if model_source(state.get("model", DEFAULT_MODEL)) != spec.model:
            state.change_setup(model=spec.model)
        variants = [_as_a_word(each.name_without_url) for each in spec.parsed_variants]
        state.put(variants=variants, stand_in_for=None)
    state.put(engine=engine)
    if engine == "vllm":
        flags = {k: v for k, v in vars(spec.flags).items() if k not in SET_BY_VARIANTS}
        state.change_setup(**flags)
        st.session_state["extra-arguments"] = shlex.join(spec.extra_args)
    for position, url in enumerate(spec.urls):
        st.session_state[f"url-{position}"] = url


def show_machine_note() -> None:
    if command := this_machine().install_command:
        st.info(
            "This machine has a GPU but no vLLM, so runs are emulated in torch. For vLLM's real "
            "kernels and timings, start the app like this:"
        )
        st.code(command, language="bash")


def _model() -> str:
    typed: str = state.get("model", DEFAULT_MODEL)
    chosen = catalogue_name(typed) or typed
    st.selectbox(
        "Model",
        list(dict.fromkeys([chosen, DEFAULT_MODEL, *model_names()])),
        accept_new_options=True,
        help="Choose one, or type a Hugging Face id or a folder.",
        **state.bound("model", chosen, clears=("variants", "weights_gib")),
    )
    spell_out(chosen)
    _check_visible(chosen)
    return chosen


def _engine() -> str:
    chosen: str = state.get("engine") if state.get("engine") in _ENGINES else default_engine()
    st.radio("Engine", _ENGINES, format_func=_ENGINES.get, **state.bound("engine", chosen))
    return chosen


def _variants(pairs: list[str]) -> list[str]:
    chosen = [*map(unquote, state.get("variants", "").split())] or pairs[:2]
    st.multiselect(
        "Variants (weights/cache)",
        list(dict.fromkeys([*chosen, *_OFFERED_VARIANTS])),
        accept_new_options=True,
        help="The first is the baseline. Type one of your own, such as `bf16/fp8,scales=0.5`, or "
        "another checkpoint: `auto/bf16,model=Qwen/Qwen3-8B-AWQ,label=AWQ`.",
        **state.bound("variants", chosen, lambda names: [*map(_as_a_word, names)]),
    )
    if len(pairs) == len(FOUR_PAIRS):
        st.button("All four pairs", on_click=state.put, kwargs={"variants": pairs})
    return [*map(_allowed, chosen)]


def _as_a_word(name: str) -> str:
    """For the page's URL, where spaces part the variants. A server may have a key in it."""
    try:
        name = parse_variant(name).name
    except InputError:
        name = without_url(name)
    return name.replace("%", "%25").replace(" ", "%20")


def _allowed(name: str) -> str:
    """Variants come from the page's own URL, so a link decides them."""
    if re.search(r",\s*url\s*=", name, re.IGNORECASE):
        raise InputError(
            f"Here a variant takes no url=. Choose “{_ENGINES['attach']}”, and give the URL there."
        )
    variant = parse_variant(name)
    allowed_arguments(variant.args or "", VllmFlags())
    if variant.model:
        _check_visible(variant.model)
    return variant.name


def _check_visible(model: str) -> None:
    if read_only() and not catalogue_name(model):
        raise InputError("A read-only app shows only the models of its catalogue.")


def _urls(variants: list[str]) -> list[str]:
    # Never taken from the page's own URL: a link could then send the key to anyone's server.
    urls = [
        st.text_input(
            f"URL of the {plain(name)} server", key=f"url-{position}", persist_state="session"
        ).strip()
        for position, name in enumerate(variants)
    ]
    st.caption(
        f"Their settings are kept as you declare them. The key is read from {API_KEY_VARIABLE}."
    )
    return urls


def _vllm_settings() -> dict[str, Any]:
    planned = {k: v for k, v in state.flags().given().items() if k not in SET_BY_VARIANTS}
    flags_in_force.show(without=[*SET_BY_VARIANTS, "weights_gib"])
    text = st.text_input(
        "Extra vLLM arguments",
        placeholder="--tensor-parallel-size 2",
        key="extra-arguments",
        persist_state="session",
        help=f"Allowed here: {', '.join(f'`{name}`' for name in ALLOWED)}.",
    )
    extra_args = allowed_arguments(text, VllmFlags(**planned))
    launch_anyway = st.checkbox(
        "Launch anyway",
        help="Start vLLM even when the planner or the launch checks say that it cannot.",
    )
    return planned | {"extra_args": extra_args, "launch_anyway": launch_anyway}
