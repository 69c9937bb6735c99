"""What the Memory page makes of a pasted log or deployment."""

import shlex

import streamlit as st

from workbench.api import deployments, startups
from workbench.api.deployments import Deployment
from workbench.api.memory import Setup, find_gpu, gpu_names
from workbench.api.startups import Review
from workbench.core.flags import VllmFlags
from workbench.ui.common import access, file_change, paste_box, state, uploads
from workbench.ui.common.paste_box import PastedLog
from workbench.ui.common.text import errors_shown, plain
from workbench.ui.memory import answer
from workbench.views.memory.startup import FIGURE_LABELS


def result(setup: Setup | None) -> Review | None:
    """Show what was read. Returns the review of a log."""
    with st.container(border=True):
        paste_box.summary()
        review = None
        with errors_shown():
            if log := paste_box.loaded_log():
                review = _reviewed(log, setup)
                if not (log.gpu_is_logged or log.stored_id):
                    _ask_for_gpu(log, setup)
                _failure(review, setup)
                _figures(review)
                _keeping(log, review)
        paste_box.dismiss_button()
    return review


def change(setup: Setup) -> None:
    """The chosen flags as a change to the deployment that is loaded, if one is."""
    if not (deployment := paste_box.loaded_deployment()):
        return
    st.markdown(plain(f"The same flags, as a change to {deployment.file_name}:"))
    file_change.show(deployment, setup)
    if remarks := _remarks(deployment, setup):
        st.caption(answer.with_flags(" ".join(remarks)))


def _remarks(deployment: Deployment, setup: Setup) -> list[str]:
    said = []
    if (model := deployments.model_of(deployment)) and model != setup.model.name:
        said.append(
            f"It names the model {deployment.model}, and the plan is for {setup.model.name}."
        )
    if deployment.vllm_version not in (None, str(setup.version)):
        said.append(f"It runs vLLM {deployment.vllm_version}, and the plan is for {setup.version}.")
    return said


def _reviewed(log: PastedLog, setup: Setup | None) -> Review:
    """The sidebar fills in what the log does not say."""
    gpu = log.gpu or (setup.gpu if setup else None)
    version = str(setup.version) if setup and state.get("vllm_version") else None
    given = (log.text, gpu, setup.model if setup else None, version)
    if st.session_state.get("reviewed_for") != given:
        st.session_state.update(review=startups.review_log(*given), reviewed_for=given)
    review: Review = st.session_state["review"]
    return review


def _failure(review: Review, setup: Setup | None) -> None:
    if not (failure := review.startup.stop):
        return
    lead = "This log ends in a crash." if review.startup.crash else "This start-up failed."
    st.markdown(f"**{lead}** {answer.with_flags(str(failure))}")
    st.code(failure.line, language=None, wrap_lines=True)
    if review.fixes and review.setup:
        if setup and startups.same_machine(setup, review.setup):
            if review.model_assumed:
                name = plain(setup.model.name)
                st.markdown(f"If the log is of **{name}**, as in the sidebar, these changes fit:")
            answer.offer(review.fixes, key="fix")
            return
        logged = review.setup
        st.markdown(
            plain(
                f"Its fixes were checked for {logged.model.name} on the {logged.gpu.name} with "
                f"vLLM {logged.version}, which is not what the sidebar has now."
            )
        )
        st.button("Go back to the log's set-up", on_click=paste_box.put_log, args=[review])
    elif failure.changes:
        st.markdown("The log points to these flags. The planner could not confirm them.")
        flags = VllmFlags.from_mapping(review.startup.flags.options() | failure.changes)
        st.code(
            shlex.join(flags.to_args(review.startup.vllm_version)), language="bash", wrap_lines=True
        )


def _figures(review: Review) -> None:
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
    for note in review.notes:
        (st.caption if note.severity == "info" else st.warning)(answer.with_flags(note.text))


def _keeping(log: PastedLog, review: Review) -> None:
    if log.stored_id:
        st.caption(
            plain(
                f"It is stored, as a start-up on the {log.gpu.name if log.gpu else 'GPU'}. "
                "Start-ups, on the Results page, corrects or deletes it."
            )
        )
        return
    st.button(
        "Store it",
        on_click=_store,
        args=[log, review],
        disabled=access.read_only() or log.gpu is None,
        help=access.READ_ONLY_HELP if access.read_only() else None,
    )


def _ask_for_gpu(log: PastedLog, setup: Setup | None) -> None:
    # The sidebar is where a card of one's own is described.
    own = {gpu.name: gpu for gpu in (log.gpu, setup.gpu if setup else None) if gpu}

    def answered() -> None:
        name = st.session_state["log_gpu"]
        log.gpu = own.get(name) or (find_gpu(name) if name else None)
        if log.gpu and not (setup and log.gpu == setup.gpu):
            paste_box.put_gpu(log.gpu)

    st.session_state["log_gpu"] = log.gpu.name if log.gpu else None
    st.selectbox(
        uploads.LABELS["gpu"],
        list(dict.fromkeys([*own, *gpu_names()])),
        index=None,
        placeholder="The log does not say. Choose it here",
        key="log_gpu",
        on_change=answered,
    )
    if setup and not log.gpu:
        st.caption(plain(f"Until you choose, the {setup.gpu.name} in the sidebar is assumed."))


def _store(log: PastedLog, review: Review) -> None:
    with errors_shown():
        _, log.stored_id = startups.save_review(review, log.name)
