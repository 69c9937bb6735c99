"""The Run page's prompts, and the options of a comparison."""

from typing import Any

import streamlit as st

from workbench.api.quality import quality_spec
from workbench.errors import InputError
from workbench.experiments.prompt_sets import PROMPT_SETS
from workbench.experiments.spec import MAX_OUTPUT_TOKENS, QualitySpec
from workbench.importers.prompt_file import read_prompt_file
from workbench.ui.access import READ_ONLY_HELP, read_only
from workbench.ui.text import plain

_THINKING = {"As the template has it": None, "On": True, "Off": False}


def one_prompt_form(engine: dict[str, Any]) -> QualitySpec | None:
    """Each of these returns a request once its button is pressed."""
    with st.form("one-prompt", border=False):
        text = st.text_area("Prompt", placeholder="Explain why the sky is blue.")
        options = _options()
        pressed = st.form_submit_button("Compare", **_launch_button())
    if pressed and not text.strip():
        raise InputError("Type a prompt first.")
    return quality_spec(prompts=[text], **engine | options) if pressed else None


def prompt_set_form(engine: dict[str, Any]) -> QualitySpec | None:
    name = st.selectbox(
        "Prompt set", list(PROMPT_SETS), format_func=lambda n: f"{n}: {PROMPT_SETS[n]}"
    )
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
    file = read_prompt_file(upload.getvalue(), upload.name, field.strip() or None)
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
    with st.expander("Options"):
        name_column, length_column, thinking_column = st.columns(3)
        name = name_column.text_input("Name", placeholder="optional")
        max_tokens = length_column.number_input("Output (tokens)", 1, MAX_OUTPUT_TOKENS, 64)
        thinking = thinking_column.selectbox(
            "Thinking", list(_THINKING), help="A model that thinks can spend the output on it."
        )
        chat_template = st.checkbox("Use the model's chat template", value=True)
    return {
        "name": name.strip() or None,
        "max_tokens": max_tokens,
        "thinking": _THINKING[thinking],
        "chat_template": chat_template,
    }


def _needles() -> str:
    lengths_column, depths_column, count_column, language_column = st.columns([3, 3, 1, 1])
    lengths = lengths_column.multiselect(
        "Lengths (tokens)",
        [*(str(2**power) for power in range(9, 18)), "max"],
        ["512", "1024", "2048"],
        accept_new_options=True,
        help="`max` is the model's limit.",
    )
    depths = depths_column.multiselect("Depths (%)", range(0, 101, 5), [0, 35, 65, 100])
    count = count_column.number_input("Needles", 1, 8, 1)
    language = language_column.selectbox("Language", ["en", "ko"])
    shares = "+".join(str(depth / 100) for depth in depths)
    return f"needles,lengths={'+'.join(lengths)},depths={shares},count={count},language={language}"
