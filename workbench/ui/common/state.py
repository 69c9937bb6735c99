"""Choices that stand in the URL and carry from page to page, and the one way to change the set-up.

Streamlit empties the URL's query on a change of page, so a copy is kept in the session. After Back
or Forward the URL alone counts. `history` makes one entry of all that an action writes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from workbench.api import memory
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.fields import options_of
from workbench.core.flags import FLAGS, ONLINE_FP8, VllmFlags
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.setup_options import ForSpeed
from workbench.ui.common import access
from workbench.ui.common.text import plain

DEFAULT_MODEL = "meta-llama/Llama-3.1-8B-Instruct"
DEFAULT_GPU = "H100 SXM"
_SETUP = {"model", "gpu", "gpu_memory_gib", "vllm_version", "weights_gib", "claim", *FLAGS}
PRICE_PREFIX = "price_"
# With these and the prices, a URL holds the whole question.
_QUESTION = {
    *(_SETUP - {"claim"}),
    *options_of(Load, Goal, ForSpeed),
    *("server_rate", "concurrency_cap", "input_lens", "lens_estimated"),
    *("other_gpus", "keep_flags", "rates_of", "measured_overhead"),
}
# Memory shows the advised flags in place of the user's. It never carries to another page.
ADVISED = "advised"
_OF_A_MODEL = ("weights_gib", "variants", "stand_in_for", "claim")
_FLAGS_OF_A_MODEL = ("hf_overrides", "rope_scaling", "speculative_config")
_OF_A_GPU = ("gpu_memory_gib", "claim")
# Set while the flags come from a paste that names no model, and so wait for one.
_MODEL_AWAITED = "model_awaited"


def _carried() -> dict[str, str]:
    choices: dict[str, str] = st.session_state.setdefault("carried_choices", {})
    return choices


def get(key: str, default: Any = None) -> Any:
    """The choice as text, or `default`. A carried choice is written into this page's URL."""
    if value := st.query_params.get(key):
        _carried()[key] = value
    elif (run := get_script_run_ctx()) and run.is_history_navigation:
        _carried().pop(key, None)
    elif value := _carried().get(key):
        st.query_params[key] = value
    return value or default


def hold_question() -> None:
    """Have this page's URL hold the whole question, although the page may show only a part."""
    going_back = (run := get_script_run_ctx()) and run.is_history_navigation
    held = {k: v for k, v in link_params().items() if k == "option" or _is_asked(k)}
    if going_back:
        held = {key: st.query_params.get(key, "") for key in held}
    put(**held)


def _is_asked(key: str) -> bool:
    return key in _QUESTION or key.startswith(PRICE_PREFIX)


def put(**values: Any) -> None:
    """Set choices. None, or an empty value, removes one. For the set-up, use `change_setup`."""
    query = st.query_params.to_dict()
    for key, value in values.items():
        if text := _text(value):
            _carried()[key] = query[key] = text
        else:
            _carried().pop(key, None)
            query.pop(key, None)
    if query != st.query_params.to_dict():
        st.query_params.from_dict(query)


def change_setup(flags: VllmFlags | None = None, *, anew: bool = False, **choices: Any) -> None:
    """Change the model, GPU, release, flags or entered weights, and any other choices with them.

    What belonged to the choice before is dropped, unless it is given here, and entered weights
    follow the flags. `flags` replaces every flag. `anew` is for a set-up that comes whole from
    elsewhere, such as a log, and keeps neither entered weights nor a claim.
    """
    st.query_params.pop(ADVISED, None)
    before = link_params()
    given = (vars(flags) if flags else {}) | choices
    dropped = ["weights_gib", "claim"] if anew else []
    if "model" in given and _catalogued(given["model"]) != _catalogued(before.get("model")):
        dropped += _OF_A_MODEL
        if not st.session_state.pop(_MODEL_AWAITED, False):
            dropped += _flags_left_behind(given["model"], before.get("quantization"))
    if given.get("gpu", before.get("gpu")) != before.get("gpu"):
        dropped += _OF_A_GPU
    if anew:
        st.session_state[_MODEL_AWAITED] = "model" not in given
    changes = dict.fromkeys([*dropped, "option"]) | given
    if changes.get("claim", before.get("claim")) != before.get("claim"):
        changes = dict.fromkeys(_set_by_claim(before)) | changes
    if "weights_gib" in before and "weights_gib" not in changes:
        changes["weights_gib"] = _reweighed_gib(before, before | changes)
    put(**changes)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _catalogued(model: str | None) -> str:
    return memory.catalogue_name(model := model or DEFAULT_MODEL) or model


def _flags_left_behind(model: str | None, quantization: str | None) -> tuple[str, ...]:
    """FP8 weights stay chosen only for a model that is known to come in 16 bits."""
    name = memory.catalogue_name(model or DEFAULT_MODEL)
    if quantization in ONLINE_FP8 and name and not memory.load_model(name).checkpoint_quantization:
        return _FLAGS_OF_A_MODEL
    return (*_FLAGS_OF_A_MODEL, "quantization")


def _set_by_claim(before: dict[str, str]) -> list[str]:
    """A claim's settings that the user has not changed since. Its model and GPU stay in view."""
    from workbench.api.claims import claims

    claim = claims().get(before.get("claim", ""))
    settings = claim.choices if claim else {}
    unchanged = (key for key, value in settings.items() if before.get(key) == _text(value))
    return [key for key in unchanged if key not in ("model", "gpu")]


def _reweighed_gib(before: dict[str, str], after: dict[str, Any]) -> str | None:
    try:
        old, new = VllmFlags.from_mapping(before), VllmFlags.from_mapping(after)
        if old == new:
            return before["weights_gib"]
        name = before.get("model", DEFAULT_MODEL)
        model = memory.load_model(name, local_files=not access.read_only())
        gpu = memory.find_gpu(before.get("gpu", DEFAULT_GPU), 1)  # of any size, so of any name
        setup = memory.Setup(model, gpu, old, weights_gib=float(before["weights_gib"]))
        return f"{memory.reweighed(setup, replace(setup, flags=new)).weights_gib:.6g}"
    except (WorkbenchError, ValueError):
        return None


def link_params() -> dict[str, str]:
    """Every choice so far, for a link to another page."""
    return {k: v for k, v in (_carried() | st.query_params.to_dict()).items() if k != ADVISED}


def bound(
    key: str,
    shown: Any,
    to_choice: Callable[[Any], Any] = lambda value: value,
    clears: tuple[str, ...] = (),
) -> Any:
    """Arguments for a widget that shows `shown`, and stores what the user picks under `key`.

    A pick removes the choices in `clears`, which belonged to the one before it.
    """
    widget = f"widget_{key}"
    st.session_state[widget] = shown

    def store() -> None:
        # Another question has another answer, so the option in view goes back to the advised one.
        stale = (*clears, "option") if _is_asked(key) else clears
        changes: dict[str, Any] = dict.fromkeys(stale) | {key: to_choice(st.session_state[widget])}
        (change_setup if key in _SETUP else put)(**changes)

    return {"key": widget, "on_change": store}


def number(key: str, least: float, most: float) -> float | None:
    """A numeric choice. One that is out of range is dropped, with a message."""
    text = get(key)
    try:
        if text is None or least <= float(text) <= most:
            return None if text is None else float(text)
    except ValueError:
        pass
    drop(key, f"{key} must be a number from {least:,} to {most:,}, not {text[:40]!r}.")
    return None


def flags() -> VllmFlags:
    """The flags chosen so far. One that cannot be read is dropped, with a message."""
    values = {name: value for name in FLAGS if (value := get(name)) is not None}
    for name, value in list(values.items()):
        try:
            VllmFlags(**{name: value})
        except InputError as problem:
            drop(name, str(problem))
            del values[name]
    return VllmFlags(**values)


def drop(key: str, reason: str) -> None:
    put(**{key: None})
    st.warning(plain(f"{reason} That setting was left out."), icon=":material/warning:")
