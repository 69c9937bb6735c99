"""The Run page's prompts, and the options of a comparison."""

from typing import Any

import streamlit as st

from workbench.api.experiment import Margins
from workbench.api.prompts import PromptFile
from workbench.api.quality import quality_spec
from workbench.api.run_choices import PROMPT_SETS, QualitySpec
from workbench.core.errors import InputError
from workbench.core.fields import options_of
from workbench.core.run_options import (
    AGENT_OUTPUT_TOKENS,
    OUTPUT_TOKENS,
    ForOutputs,
)
from workbench.ui.common import choices, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.fields import field
from workbench.ui.common.margins_form import margins_form
from workbench.ui.common.text import plain
from workbench.ui.common.uploads import prompt_upload

_OPTIONS = options_of(ForOutputs)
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
_AGENT_INPUTS = {
    "lengths": (_NEEDLE_INPUTS["lengths"][0], _NEEDLE_INPUTS["lengths"][1][2:], "2048 4096"),
    "depths": ("Depths of the quoted lines (0 is the start)", *_NEEDLE_INPUTS["depths"][1:]),
    "count": ("Transcripts", ["1", "2", "3", "4", "6", "12", "24"], None),
    "seed": ("Text seed", [str(seed) for seed in range(10)], None),
}
# For each generated set: how its choices' names begin, and its inputs.
_GRIDS = {"needles": ("needle", _NEEDLE_INPUTS), "agent": ("agent", _AGENT_INPUTS)}
_TOOL_ARGUMENTS = {"exact": "Exact", "loose": "Loose: any case and spacing"}


def one_prompt_form(engine: dict[str, Any]) -> QualitySpec | None:
    """Each of these returns a request once its button is pressed."""
    text = st.text_area(
        "Prompt",
        placeholder="Explain why the sky is blue.",
        key="one-prompt",
        persist_state="session",
    )
    pressed = st.button("Compare", **_launch_button())
    options = _options(engine)
    if not pressed:
        return None
    if not (words := " ".join(text.split())):
        raise InputError("Type a prompt first.")
    workload = f"“{words[:60]}{'…' * (len(words) > 60)}”"
    return quality_spec(prompts=[text], workload=workload, **engine | options)


def prompt_set_form(engine: dict[str, Any]) -> QualitySpec | None:
    titles = {name: f"{name}: {summary}" for name, summary in PROMPT_SETS.items()}
    name = choices.select("Prompt set", "prompt_set", titles)
    usual_tokens = AGENT_OUTPUT_TOKENS if name == "agent" else OUTPUT_TOKENS
    return _launchers(engine, {"prompts": _grid(name) if name in _GRIDS else name}, usual_tokens)


def upload_form(engine: dict[str, Any]) -> QualitySpec | None:
    if (upload := _kept_upload()) is None:
        st.caption("Rows may carry an `expected` answer, or be whole transcripts with tools.")
        return None
    name, file = upload
    with st.expander("The prompts, as they were read"):
        rows = [
            {
                "From": p.label,
                "Last message": p.messages[-1]["content"],
                "Expected": _expected(p.expected),
            }
            for p in file.prompts
        ]
        st.dataframe(rows, hide_index=True)
    return _launchers(engine, {"prompts": file.prompts, "workload": name})


def _expected(answer: object) -> str:
    return "" if answer is None else str(answer)


def _kept_upload() -> tuple[str, PromptFile] | None:
    """Streamlit empties an uploader that is not drawn, so the prompts are kept in the session."""
    if upload := prompt_upload("Prompt file"):
        st.session_state["kept-upload"] = upload
        return upload
    kept: tuple[str, PromptFile] | None = st.session_state.get("kept-upload")
    if kept:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(plain(f"Using {kept[0]}, which you uploaded earlier."))
            st.button("Remove it", on_click=st.session_state.pop, args=["kept-upload", None])
    return kept


def _launchers(
    engine: dict[str, Any], workload: dict[str, Any], usual_tokens: int = OUTPUT_TOKENS
) -> QualitySpec | None:
    request = engine | workload | _options(engine, usual_tokens)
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


def _options(engine: dict[str, Any], usual_tokens: int = OUTPUT_TOKENS) -> dict[str, Any]:
    chat_template = state.get("chat_template") != "False"
    with st.expander("Options"):
        name_column, length_column, thinking_column = st.columns(3)
        name = name_column.text_input(
            "Name", placeholder="optional", key="run-name", persist_state="session"
        )
        with length_column:
            max_tokens = field(_OPTIONS["max_tokens"], default=usual_tokens)
        with thinking_column:
            thinking = choices.select("Thinking", "thinking", _THINKING)
        st.checkbox("Use the model's chat template", **state.bound("chat_template", chat_template))
        chosen = _sampling() | _tool_calls(on_vllm=engine["engine"] == "vllm")
    with st.sidebar:
        margins = margins_form(Margins(), "The stored verdict is judged against these.")
    return chosen | {
        "margins": margins,
        "name": name.strip() or None,
        "max_tokens": max_tokens,
        "thinking": {"on": True, "off": False}.get(thinking),
        "chat_template": chat_template,
    }


def _sampling() -> dict[str, Any]:
    chosen = {}
    for name, column in zip(("temperature", "seed", "samples"), st.columns(3), strict=True):
        with column:
            chosen[name] = field(_OPTIONS[name])
        if not chosen["temperature"]:
            break
    return chosen


def _tool_calls(on_vllm: bool) -> dict[str, Any]:
    arguments_column, switch_column, parser_column = st.columns(3, vertical_alignment="bottom")
    with arguments_column:
        arguments = choices.select("Tool arguments", "tool_arguments", _TOOL_ARGUMENTS)
    on_server = on_vllm and state.get("chat_completions") == "True"
    switch_column.checkbox(
        "Test vLLM's own tool parser",
        disabled=not on_vllm,
        help="Tool calls are asked of /v1/chat/completions. It needs the vLLM engine.",
        **state.bound("chat_completions", on_server),
    )
    parser = state.get("tool_call_parser", "").strip()
    parser_column.text_input(
        "Tool parser",
        placeholder="such as hermes or qwen3_coder",
        disabled=not on_server,
        help="vLLM's --tool-call-parser. Servers that are already running have their own.",
        **state.bound("tool_call_parser", parser),
    )
    return {
        "tool_arguments": arguments,
        "chat_completions": on_server,
        "tool_call_parser": parser if on_server and parser else None,
    }


def _grid(name: str) -> str:
    options, (prefix, inputs) = [name], _GRIDS[name]
    for column, (key, (label, offered, default)) in zip(
        st.columns([3, 3, 1, 1]), inputs.items(), strict=True
    ):
        with column:
            if default is None:
                chosen = [
                    choices.select(label, f"{prefix}_{key}", {word: word for word in offered})
                ]
            else:
                chosen = state.get(f"{prefix}_{key}", default).split()
                listed = list(dict.fromkeys([*offered, *chosen]))
                binding = state.bound(f"{prefix}_{key}", chosen)
                st.multiselect(label, listed, accept_new_options=True, **binding)
        options.append(f"{key}={'+'.join(chosen)}")
    return ",".join(options)
