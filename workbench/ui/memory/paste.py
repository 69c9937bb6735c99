"""Fills the form from a pasted command or a start-up log."""

import streamlit as st

from workbench.api import startups
from workbench.api.memory import Setup
from workbench.core.errors import WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.text import decode
from workbench.ui.common import access, state
from workbench.ui.common.text import plain
from workbench.ui.memory import answer
from workbench.views.memory.startup import FIGURE_LABELS

_RESULT = "pasted_result"


def form() -> None:
    with st.form("paste", border=False):
        st.text_area(
            "Command or log",
            key="pasted_text",
            placeholder="vllm serve Qwen/Qwen3-8B --max-model-len 32768",
            help="A `vllm serve` or `docker run` line, or any part of a start-up log.",
        )
        st.file_uploader("Or a log file", key="pasted_file")
        st.form_submit_button("Read it", on_click=_read)


def _read() -> None:
    upload, text = st.session_state["pasted_file"], st.session_state["pasted_text"]
    try:
        if upload and not text.strip():
            text = decode(upload.getvalue(), upload.name, lossy=True)
        if not startups.is_log(text):
            st.session_state[_RESULT] = {"notes": _take_command(text)}
        else:
            st.session_state[_RESULT] = _take_log(text, upload.name if upload else "pasted log")
    except WorkbenchError as problem:
        st.session_state[_RESULT] = {"error": str(problem)}
        return
    st.session_state["paste_open"] = False


def _take_command(text: str) -> list[str]:
    command = startups.read_command(text)
    state.put_flags(command.flags)
    state.put(weights_gib=None, claim=None)
    notes = ["The form now holds your command. Check the GPU, which a command does not name."]
    if command.model:
        state.put(model=startups.findable_name(command.model))
    if command.vllm_version:
        state.put(vllm_version=command.vllm_version)
    if command.unplanned:
        notes.append(f"These change memory, but are not planned: {', '.join(command.unplanned)}.")
    if others := [name for name in command.ignored if name not in command.unplanned]:
        notes.append(f"Add these back to the command below: {', '.join(others)}.")
    return notes


def _take_log(text: str, name: str) -> dict[str, object]:
    review = startups.review_log(text)
    startup = review.startup
    state.put_flags(review.setup.flags if review.setup else startup.flags)
    state.put(weights_gib=None, claim=None)
    if startup.model:
        state.put(model=startups.findable_name(startup.model))
    if startup.vllm_version:
        state.put(vllm_version=startup.vllm_version)
    if review.gpu:
        state.put(gpu=review.gpu.name, gpu_memory_gib=startup.gpu_memory_gib)
    # Without its GPU a log teaches nothing about overhead, so the user first confirms the card.
    stored = review.gpu is not None and not access.read_only()
    if stored:
        startups.save_review(review, name)
    return {"log": text, "name": name, "stored": stored, "gpu": review.gpu}


def result(setup: Setup | None) -> None:
    pasted = st.session_state[_RESULT]
    with st.container(border=True):
        if "error" in pasted:
            st.error(plain(pasted["error"]), icon=":material/error:")
        elif "log" in pasted:
            _review(setup)
        else:
            st.markdown(answer.with_flags("\n".join(pasted["notes"])))
        st.button("Dismiss", on_click=lambda: st.session_state.pop(_RESULT, None))


def _review(setup: Setup | None) -> None:
    pasted = st.session_state[_RESULT]
    gpu = pasted["gpu"] or (setup.gpu if setup else None)
    key = (gpu, setup.model if setup else None)
    if pasted.get("reviewed_for") != key:
        pasted |= {"reviewed_for": key, "review": startups.review_log(pasted["log"], *key)}
    review: startups.Review = pasted["review"]
    if failure := review.startup.failure:
        st.markdown(f"**This start-up failed.** {answer.with_flags(str(failure))}")
        st.code(failure.line, language=None, wrap_lines=True)
        if review.fixes:
            answer.offer(review.fixes, key="fix")
        elif failure.changes:
            st.markdown("The log points to these flags. The planner could not check them.")
            flags = VllmFlags.from_mapping(review.startup.flags.options() | failure.changes)
            st.code(" ".join(flags.to_args(review.startup.vllm_version)), language="bash")
    if review.differences:
        st.markdown("**Predicted against your log**")
        rows = [
            {
                "Component": FIGURE_LABELS[row.figure],
                "Predicted": round(row.predicted, 2),
                "Logged": row.actual,
                "Error": "" if row.error is None else f"{row.error:+.1%}",
            }
            for row in review.differences
        ]
        st.dataframe(rows, hide_index=True)
    notes = [note.text for note in review.notes]
    if gpu and not pasted["gpu"]:
        notes.append(f"The log does not name its GPU, so the {gpu.name} in the sidebar is used.")
    if pasted["stored"]:
        notes.append("It is stored. “Your own figures” can use its overhead in later plans.")
    st.caption(plain("\n".join(notes)))
    if not pasted["stored"]:
        label = f"Store it as a start-up on {plain(gpu.name)}" if gpu else "Store it"
        st.button(label, on_click=_store, disabled=access.read_only())


def _store() -> None:
    pasted = st.session_state[_RESULT]
    startups.save_review(pasted["review"], pasted["name"])
    pasted["stored"] = True
