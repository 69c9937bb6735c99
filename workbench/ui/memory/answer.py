"""The verdict, the ways out, and the command to leave with."""

import re
from collections.abc import Sequence

import streamlit as st

from workbench.core.variants import parse_variant, precision_pairs
from workbench.memory.backends import PLAIN_KV_DTYPES
from workbench.memory.plan import Plan
from workbench.memory.suggest import Suggestion
from workbench.ui.common import state
from workbench.ui.common.text import plain
from workbench.views.memory.plan_text import precision_words


def with_flags(text: str) -> str:
    """Text whose flags are set as code, where they can be copied as they stand."""
    parts = re.split(r"(?<![\w-])(--[a-z][a-z0-9-]*)", text)
    return "".join(f"`{part}`" if index % 2 else plain(part) for index, part in enumerate(parts))


def verdict(plan: Plan) -> None:
    box, icon = {
        "fits": (st.success, ":material/check_circle:"),
        "tight": (st.warning, ":material/warning:"),
        "fails": (st.error, ":material/cancel:"),
    }[plan.verdict]
    box(with_flags(plan.headline), icon=icon)
    st.caption(
        plain(
            f"Predicted for vLLM {plan.setup.version}, with {precision_words(plan)}. Each GPU has "
            f"{plan.weights_gib:.1f} GiB of weights and {plan.kv_pool_gib:.1f} GiB of cache, which "
            f"is {plan.kv_tokens:,} tokens. The longest context that fits is "
            f"{plan.longest_context():,}."
        )
    )


def ways_out(plan: Plan) -> None:
    if plan.surely_fits:
        return
    if plan.suggestions:
        st.markdown("**Changes that fit**, each checked by planning again")
        offer(plan.suggestions)
    else:
        st.info("No change of three flags or fewer fits. Try a larger GPU or a smaller model.")


def offer(suggestions: Sequence[Suggestion], key: str = "apply") -> None:
    for index, suggestion in enumerate(suggestions):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Apply", key=f"{key}_{index}", on_click=_apply, args=[suggestion])
            st.markdown(with_flags(suggestion.text))


def _apply(suggestion: Suggestion) -> None:
    state.put_flags(suggestion.setup.flags)
    if state.get("weights_gib"):
        state.put(weights_gib=round(suggestion.setup.weights_gib or 0, 2) or None)


def command(plan: Plan) -> None:
    st.code(plan.command, language="bash", wrap_lines=True)
    if st.button("Send to Run", type="primary", help="Compare this precision with its baseline."):
        state.put(variants=_variants(plan), model=state.get("model", plan.setup.model.name))
        st.switch_page("pages/run.py", query_params=state.link_params())


def _variants(plan: Plan) -> list[str]:
    """The baseline, then the planned precision, or an FP8 cache where that is the baseline."""
    flags, kv_dtype = plan.setup.flags, plan.settings.kv_dtype
    plain_dtype = "fp16" if plan.settings.dtype == "float16" else "bf16"
    baseline = precision_pairs(plain_dtype, plan.setup.model.checkpoint_quantization)[0]
    base = parse_variant(baseline).weights
    weights = "fp8" if flags.online_fp8 else base
    kv = {"fp8_e5m2": "fp8_e5m2", "int8_per_token_head": "int8"}.get(kv_dtype, "fp8")
    if flags.kv_cache_dtype_skip_layers:
        kv += ",skip=" + "+".join(flags.kv_cache_dtype_skip_layers)
    if kv_dtype in PLAIN_KV_DTYPES and weights != base:
        kv = plain_dtype
    return [baseline, f"{weights}/{kv}"]


def warnings(plan: Plan) -> None:
    # The first reason for a failure is in the verdict already.
    for advice in [*plan.problems[plan.verdict == "fails" :], *plan.traps]:
        st.warning(with_flags(advice.text), icon=":material/warning:")
    notes = [advice.text for advice in plan.assumptions]
    notes.append(f"The model's shape is from {plan.setup.model.source}.")
    st.caption(plain("\n".join(notes)))
