"""The Memory page's sidebar."""

from typing import Any

import streamlit as st

from workbench.api import memory
from workbench.api.memory import Setup
from workbench.core.dtypes import KV_DTYPES, PLAIN_DTYPES
from workbench.core.flags import FLAGS, option
from workbench.ui.common import access, pickers, state
from workbench.ui.common.text import errors_shown, plain
from workbench.views.memory.plan_text import dtype_words, plain_words

_COUNTS = (
    *("pipeline_parallel_size", "data_parallel_size", "max_num_seqs", "max_num_batched_tokens"),
    *("block_size", "kv_cache_memory_bytes"),
)
_DTYPES = list(PLAIN_DTYPES.values())
_CHOICES = {
    "dtype": _DTYPES,
    "attention_backend": ["FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"],
    "mamba_ssm_cache_dtype": _DTYPES,
    "enable_prefix_caching": ["True", "False"],
}
_SWITCHES = (
    "enforce_eager",
    "language_model_only",
    "enable_expert_parallel",
    "allow_long_max_model_len",
)
_LABELS = {
    "allow_long_max_model_len": "Allow a context beyond the limit",
    "unplanned_args": "Flags kept in the command, but not planned",
}
_TEXTS = ("kv_cache_dtype_skip_layers", "speculative_config", "hf_overrides", "unplanned_args")


def choose_setup() -> Setup | None:
    setup = pickers.pick_setup()
    if setup:
        _precision(setup)
        _size(setup)
    # Folded sections are drawn only when open, which keeps a change on the page quick.
    if setup and (more := st.expander("More flags", key="more_flags", on_change="rerun")).open:
        with more:
            _more_flags(setup)
    if (config := st.expander("Upload a config.json", key="own_config", on_change="rerun")).open:
        with config:
            _config_upload()
    if (custom := st.expander("Your own figures", key="own_figures", on_change="rerun")).open:
        with custom:
            _own_figures()
    if setup and state.get("measured_overhead") and setup.overhead_shift_gib is None:
        st.caption("No imported start-up has this GPU and release, so overhead is estimated.")
    return setup


def _precision(setup: Setup) -> None:
    stored, flags = setup.model.checkpoint_quantization, setup.flags
    named = "fp8" if flags.online_fp8 else flags.quantization
    weights = stored or named or "16-bit"
    words = plain_words(setup)
    st.radio(
        "Weights",
        [stored] if stored else list(dict.fromkeys(["16-bit", "fp8", weights])),
        format_func=lambda name: plain(words if name == "16-bit" else dtype_words(name)),
        horizontal=True,
        help="How the parameters are stored. A quantized checkpoint fixes it.",
        **state.bound("quantization", weights, lambda name: None if name == "16-bit" else name),
    )
    kv_dtype = flags.kv_cache_dtype or "auto"
    auto = f"{'FP8' if setup.model.checkpoint_kv_fp8 else words} (auto)"
    st.selectbox(
        "Cache",
        list(dict.fromkeys(["auto", "fp8", *KV_DTYPES, kv_dtype])),
        format_func=lambda name: {"auto": auto, "fp8": "FP8"}.get(name, name),
        help="`--kv-cache-dtype`: how the cache is stored, a separate choice from the weights. "
        "`auto` is the model's own 16 bits, unless the checkpoint asks for FP8.",
        **state.bound("kv_cache_dtype", kv_dtype, lambda name: None if name == "auto" else name),
    )


def _size(setup: Setup) -> None:
    length, default = setup.flags.max_model_len, memory.default_context(setup)
    st.number_input(
        "Context (tokens)",
        1,
        2**31,
        value=None,
        step=1024,
        placeholder="the longest that fits" if length == -1 else f"{default:,}",
        help="`--max-model-len`: prompt and output together. Empty is the model's limit.",
        **state.bound("max_model_len", None if length == -1 else length),
    )
    st.number_input(
        "GPUs (tensor parallel)",
        1,
        1024,
        help="`--tensor-parallel-size`: each layer is split across this many GPUs.",
        **state.bound(
            "tensor_parallel_size",
            setup.flags.tensor_parallel_size or 1,
            lambda count: count if count > 1 else None,
        ),
    )


def _more_flags(setup: Setup) -> None:
    values = vars(setup.flags)

    def labelled(name: str) -> dict[str, Any]:
        return {"label": _LABELS.get(name, f"`{option(name)}`"), "help": FLAGS[name]["help"]}

    name = "gpu_memory_utilization"
    common: dict[str, Any] = {"value": None, "placeholder": "default"}
    shown = values[name] and max(round(100 * values[name], 2), 0.1)
    bound = state.bound(name, shown, lambda percent: percent and round(percent / 100, 4))
    limits: dict[str, Any] = {"min_value": 0.1, "max_value": 100.0, "step": 1.0, "format": "%g"}
    why = f"`{option(name)}`: how much of each GPU's memory vLLM may take."
    st.number_input("GPU memory utilization (%)", help=why, **limits, **common, **bound)
    for name in _COUNTS:
        st.number_input(**labelled(name), min_value=1, **common, **state.bound(name, values[name]))
    name = "cpu_offload_gb"
    limits = {"min_value": 0.0, "max_value": 99_999.0, "step": 1.0}
    bound = state.bound(name, values[name], lambda gib: gib and round(gib, 2))
    st.number_input(**labelled(name), **limits, **common, **bound)
    for name, choices in _CHOICES.items():
        chosen = None if values[name] is None else str(values[name])
        options = list(dict.fromkeys([*choices, chosen or choices[0]]))
        bound = state.bound(name, chosen)
        st.selectbox(**labelled(name), options=options, index=None, placeholder="default", **bound)
    for name in _TEXTS:
        st.text_input(**labelled(name), **state.bound(name, state.get(name, "")))
    for name in _SWITCHES:
        st.checkbox(
            **labelled(name), **state.bound(name, bool(values[name]), lambda on: on or None)
        )
    st.button("Clear every flag", on_click=state.change_setup, kwargs=dict.fromkeys(FLAGS))


def _own_figures() -> None:
    st.number_input(
        "Weights on each GPU (GiB)",
        0.01,
        100_000.0,
        value=None,
        placeholder="estimated",
        help="From the log line “Model loading took”.",
        **state.bound("weights_gib", state.number("weights_gib", 0.01, 100_000)),
    )
    st.checkbox(
        "Use measured overhead",
        help="Corrects the overhead by the logs that you imported for this GPU and release.",
        **state.bound(
            "measured_overhead", bool(state.get("measured_overhead")), lambda on: on or None
        ),
    )


def _config_upload() -> None:
    upload = st.file_uploader(
        "A model's config.json",
        type="json",
        disabled=access.read_only(),
        help=access.READ_ONLY_HELP if access.read_only() else None,
    )
    if upload and upload.file_id != st.session_state.get("config_upload"):
        with errors_shown():
            state.change_setup(model=memory.keep_config(upload.getvalue(), upload.name))
            st.session_state["config_upload"] = upload.file_id
            st.rerun()
