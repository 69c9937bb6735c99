"""Sending an experiment to the Run page, and what to do when this machine cannot run it."""

import streamlit as st

from workbench.api.finding_out import STAND_IN, Check
from workbench.ui.common import state
from workbench.ui.common.text import plain

STAND_IN_NAME = STAND_IN.partition("/")[2]


def run_choices(check: Check) -> dict[str, object]:
    """The Run page's form, filled in for this experiment."""
    chosen: dict[str, object] = {"model": check.model, "variants": check.variants}
    chosen |= {"stand_in_for": None, "job": None}
    if check.is_traffic:
        return chosen | {"workload": "Speed", "bench_load": "Your load"}
    if load := check.load:
        return chosen | {
            "workload": "Speed",
            "bench_load": None,
            "bench_concurrencies": load.concurrency,
            "bench_contexts": "none",
            "bench_input_len": load.input_len,
            "bench_output_len": load.output_len,
        }
    lengths = "agent_lengths" if check.prompt_set == "agent" else "needle_lengths"
    chosen |= {"workload": "Prompt set", "prompt_set": check.prompt_set}
    return chosen | {lengths: check.prompt_tokens, "max_tokens": check.reply_tokens}


def open_run(choices: dict[str, object]) -> None:
    state.change_setup(None, anew=False, **choices)
    st.switch_page("pages/run.py", query_params=state.link_params())


def show(check: Check, choices: dict[str, object]) -> None:
    """The ways past `check.obstacle`. `choices` go to the Run page with the one that is taken."""
    st.warning(plain(str(check.obstacle)), icon=":material/warning:")
    if _offered("Attach servers", check, "Use vLLM servers that already run this model."):
        open_run(choices | {"engine": "attach"})
    if check.kind == "quality" and _offered(
        "Try a small stand-in",
        check,
        f"{STAND_IN_NAME} shows how the test works. Its verdict says nothing about your model.",
    ):
        short = {"prompt_set": "quick"} if choices else {}
        open_run(choices | short | {"engine": "torch", "stand_in_for": check.model})
    st.markdown("**Or run this on a GPU machine:**")
    st.code(check.commands, language="bash", wrap_lines=True)
    if check.kind == "quality":
        st.caption(
            f"`{check.prompt_set}` is a built-in set of prompts. To test your own, give their file "
            "after `--prompts`."
        )
    st.markdown(
        f"Bring the export here, and run `kv-workbench import {check.file_name}` or import it on "
        "Results. The front page then uses it."
    )


def _offered(label: str, check: Check, words: str) -> bool:
    left, right = st.columns([1, 3], vertical_alignment="center")
    right.markdown(words)
    return left.button(label, key=f"{label}-{check.kind}", width="stretch")
