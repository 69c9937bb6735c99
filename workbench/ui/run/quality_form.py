"""The Run page's prompts, and the options of a comparison."""

from typing import Any

import streamlit as st

from workbench.api.experiment import Margins
from workbench.api.prompts import open_upload
from workbench.api.quality import quality_spec
from workbench.api.run_choices import MAX_OUTPUT_TOKENS, PROMPT_SETS, QualitySpec
from workbench.core.errors import InputError
from workbench.ui.common import choices, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.margins_form import margins_form
from workbench.ui.common.text import plain

_THINKING = {"template": "As the template has it", "on": "On", "off": "Off"}
# A label, what is offered, and the default where several can be chosen.
_NEEDLE_INPUTS = {
    "lengths": (
        "Lengths (tokens; max is the model's limit)",
        [*(str(2**power) for power in range(9, 18)), "max"],
        "512 1024 2048",
    ),
    "depths": ("Depths (0 is the start)", ["0", "0.25", "0.5", "0.75", "1"], "0 0.25 0.75 1"),
    "count": ("Needles", [str(count) for count in range(1, 9)], None),
    "language": ("Language", ["en", "ko"], None),
}


def one_prompt_form(engine: dict[str, Any]) -> QualitySpec | None:
    """Each of these returns a request once its button is pressed."""
    with st.form("one-prompt", border=False):
        text = st.text_area("Prompt", placeholder="Explain why the sky is blue.")
        pressed = st.form_submit_button("Compare", **_launch_button())
    options = _options()
    if pressed and not text.strip():
        raise InputError("Type a prompt first.")
    return quality_spec(prompts=[text], **engine | options) if pressed else None


def prompt_set_form(engine: dict[str, Any]) -> QualitySpec | None:
    titles = {name: f"{name}: {summary}" for name, summary in PROMPT_SETS.items()}
    name = choices.select("Prompt set", "prompt_set", titles)
    return _launchers(engine, {"prompts": _needles() if name == "needles" else name})


def upload_form(engine: dict[str, Any]) -> QualitySpec | None:
    upload = st.file_uploader(
        "Prompt file",
        help="Text, CSV, TSV, JSON or JSON Lines. Rows may carry an `expected` answer, or be whole "
        "transcripts with tools.",
    )
    if upload is None:
        return None
    field = st.text_input("Column that holds the prompt", placeholder="found by its name")
    file = open_upload(upload.getvalue(), upload.name, field.strip() or None)
    st.caption(plain(f"Read {len(file.prompts)} prompts, as {file.form}."))
    for note in file.notes:
        st.warning(plain(note))
    with st.expander("The prompts, as they were read"):
        st.dataframe(
            [{"From": p.label, "Last message": p.messages[-1]["content"]} for p in file.prompts],
            hide_index=True,
        )
    return _launchers(engine, {"prompts": file.prompts, "workload": upload.name})


def _launchers(engine: dict[str, Any], workload: dict[str, Any]) -> QualitySpec | None:
    request = engine | workload | _options()
    with st.container(horizontal=True):
        compare = st.button("Compare", **_launch_button())
        diagnose = st.button(
            "Find the cause",
            disabled=read_only() or engine["engine"] != "torch",
            help="Looks inside the cache, layer by layer, and recommends a recipe. It needs the "
            "torch engine, and takes some minutes.",
        )
    if diagnose:
        return quality_spec(**request, kind="diagnosis")
    return quality_spec(**request) if compare else None


def _launch_button() -> dict[str, Any]:
    locked = read_only()
    return {"type": "primary", "disabled": locked, "help": READ_ONLY_HELP if locked else None}


def _options() -> dict[str, Any]:
    max_tokens = int(state.number("max_tokens", 1, MAX_OUTPUT_TOKENS) or 64)
    chat_template = state.get("chat_template") != "False"
    with st.expander("Options"):
        name_column, length_column, thinking_column = st.columns(3)
        name = name_column.text_input("Name", placeholder="optional")
        length_column.number_input(
            "Output (tokens)", 1, MAX_OUTPUT_TOKENS, **state.bound("max_tokens", max_tokens)
        )
        with thinking_column:
            thinking = choices.select("Thinking", "thinking", _THINKING)
        st.checkbox("Use the model's chat template", **state.bound("chat_template", chat_template))
    with st.sidebar:
        margins = margins_form(Margins(), "The stored verdict is judged against these.")
    return {
        "margins": margins,
        "name": name.strip() or None,
        "max_tokens": max_tokens,
        "thinking": {"on": True, "off": False}.get(thinking),
        "chat_template": chat_template,
    }


def _needles() -> str:
    options = ["needles"]
    for column, (key, (label, offered, default)) in zip(
        st.columns([3, 3, 1, 1]), _NEEDLE_INPUTS.items(), strict=True
    ):
        with column:
            if default is None:
                chosen = [choices.select(label, f"needle_{key}", {word: word for word in offered})]
            else:
                chosen = state.get(f"needle_{key}", default).split()
                listed = list(dict.fromkeys([*offered, *chosen]))
                binding = state.bound(f"needle_{key}", chosen)
                st.multiselect(label, listed, accept_new_options=True, **binding)
        options.append(f"{key}={'+'.join(chosen)}")
    return ",".join(options)
