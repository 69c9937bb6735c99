"""The Memory page's views. Only the open one is computed."""

from collections.abc import Callable, Mapping

import streamlit as st

from workbench.api import memory
from workbench.api.memory import Plan
from workbench.core.variants import Variant
from workbench.core.words import counted, in_words
from workbench.ui.common import choices, state
from workbench.ui.common.text import errors_shown, plain
from workbench.views.memory import charts
from workbench.views.memory.breakdown import breakdown, requests_per_slice
from workbench.views.memory.formula import formula_lines

_MOST_USERS = 2048


def show(plan: Plan) -> None:
    chosen = choices.tabs("View", "memory_view", list(_VIEWS))
    with errors_shown():
        _VIEWS[chosen](plan)


def _pairs(plan: Plan) -> None:
    plans = memory.four_pairs(plan.setup)
    st.plotly_chart(breakdown(plans, plan), key="memory-chart")
    if any(each.max_concurrency >= 1 for each in plans.values()):
        size = counted(requests_per_slice(plans.values()), "request")
        fitted = plan.setup.flags.max_model_len == -1
        length = "the longest that fits" if fitted else f"{plan.max_model_len:,} tokens"
        st.caption(
            f"Each slice of the cache is {size} of {length}. An FP8 cache fills the same space "
            "with smaller requests, and FP8 weights leave the cache more space."
        )
    else:
        st.caption(plain(f"No row has room for one request. {_cause(plan)}"))
    if plan.setup.model.checkpoint_quantization:
        st.caption("The 16-bit weights are those of this checkpoint's unquantized original.")


def _context(plan: Plan) -> None:
    users = _users()
    plans = memory.four_pairs(plan.setup)
    st.plotly_chart(charts.cache_by_context(plans, users), key="memory-chart")
    st.caption(
        "A context fits up to where a rising line meets a flat one with the same cache dtype. The "
        "cache's dtype sets the slope, and the weights set most of the limit."
    )
    _left_out(plans)


def _concurrency(plan: Plan) -> None:
    plans = memory.four_pairs(plan.setup)
    if not any(each.longest_context() for each in plans.values()):
        st.info("There is nothing to draw: no precision starts at any length.")
        _left_out(plans)
        return
    st.plotly_chart(charts.users_by_context(plans), key="memory-chart")
    st.caption(
        "These are the users whose whole context the cache holds. vLLM runs at most "
        f"{plan.settings.max_num_seqs:,} at once (`--max-num-seqs`)."
    )
    _left_out(plans)


def _left_out(plans: Mapping[Variant, Plan]) -> None:
    for pair, plan in plans.items():
        if not plan.longest_context():
            name = f"{in_words(pair)} ({pair.name})"
            st.caption(plain(f"{name} is not drawn, as it starts at no length. {_cause(plan)}"))


def _cause(plan: Plan) -> str:
    # A shorter context would mend that problem, so another one comes first.
    causes = sorted(plan.problems, key=lambda note: note.code == "context")
    return "".join(note.text for note in causes[:1])


def _layers(plan: Plan) -> None:
    growing = sum(cache.grows for cache in memory.cache_layers(plan.setup) if not cache.draft)
    st.plotly_chart(charts.cache_by_layer(plan), key="memory-chart")
    st.caption(
        f"One request of {plan.max_model_len:,} tokens on one GPU, before blocks and padding. "
        f"{growing} of {len(plan.setup.model.layers)} layers keep every token."
    )


def _formula(plan: Plan) -> None:
    st.code("\n".join(formula_lines(plan)), language=None, wrap_lines=True)
    st.caption("A GiB is 2³⁰ bytes and a GB is 10⁹. vLLM logs GiB.")


def _gpus(plan: Plan) -> None:
    users = _users()
    cards = map(memory.find_gpu, memory.gpu_names())
    found = {gpu: memory.fewest_gpus(plan.setup, gpu, users) for gpu in cards}
    serving = sorted(
        (each for each in found.values() if each),
        key=lambda each: (each.settings.tp, each.setup.gpu.memory_gib),
    )
    st.markdown(
        f"{len(serving)} of {len(found)} cards can hold {users:,} × {plan.max_model_len:,} tokens "
        f"on up to 8 GPUs, with `--max-num-seqs {users}`."
    )
    rows = [
        {
            "GPU": each.setup.gpu.name,
            "GPUs needed": each.settings.tp,
            "Memory of each (GiB)": each.setup.gpu.memory_gib,
            "Memory is": "estimated" if each.setup.gpu.memory_estimated else "published",
            "Requests held (predicted)": round(each.max_concurrency, 2),
            "Verdict": each.verdict,
            "FP8 arithmetic": each.setup.gpu.has_fp8,
        }
        for each in serving
    ]
    if rows:
        st.dataframe(rows, hide_index=True)
    if others := [gpu.name for gpu, each in found.items() if each is None]:
        st.caption(f"These cannot: {', '.join(others)}.")


def _users() -> int:
    shown = int(state.number("users", 1, _MOST_USERS) or 1)
    bound = state.bound("users", shown)
    return int(st.number_input("Concurrent users", 1, _MOST_USERS, width=200, **bound))


_VIEWS: dict[str, Callable[[Plan], None]] = {
    "Breakdown": _pairs,
    "Context": _context,
    "Users": _concurrency,
    "Layers": _layers,
    "Formula": _formula,
    "Which GPUs": _gpus,
}
