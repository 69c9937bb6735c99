"""The front page's answer, its command, and the buttons that find out what is not yet known."""

from dataclasses import replace

import streamlit as st

from workbench.api import answer as api
from workbench.api import deployments, finding_out
from workbench.api.answer import Answer
from workbench.api.deployments import Deployment
from workbench.api.finding_out import Check
from workbench.api.launch import default_engine
from workbench.api.speed import with_rates
from workbench.core.paths import home
from workbench.core.words import in_words
from workbench.ui.common import file_change, paste_box, speed_inputs, state, ways_forward
from workbench.ui.common.blocks import bullets
from workbench.ui.common.text import plain
from workbench.ui.overview.question import Question
from workbench.views.decision.answer_table import answer_html
from workbench.views.memory.caveats import is_background
from workbench.views.sentences.decision import PRIORITY_WORDS


def show(question: Question) -> None:
    # Only a card that the catalogue has no rates for gets fields here.
    with st.container(horizontal=True):
        setup = with_rates(question.setup, *speed_inputs.pick_rates(question.setup))
    question = replace(question, setup=setup)
    points, verdicts = speed_inputs.stored_results()
    answer = _answered(hash(question), str(home()), (len(points), len(verdicts)), question)
    deployment = _deployment(answer)
    choice = answer.choice
    st.markdown(f"#### {plain(choice.sentence)}", anchors=False)
    st.html(answer_html(answer, _served_today(deployment, answer)))
    _command(answer, deployment)
    with st.container(horizontal=True, vertical_alignment="center"):
        _next_steps(answer)
        _links(answer)
    warned = [n for n in choice.reason_notes if n.severity != "info" and not is_background(n)]
    if warned:
        st.warning("\n\n".join(plain(note.text) for note in warned), icon=":material/warning:")
    with st.expander("Why, and what is still unmeasured"):
        st.radio(
            "What comes first",
            PRIORITY_WORDS,
            format_func=lambda name: PRIORITY_WORDS[name].capitalize(),
            horizontal=True,
            disabled=answer.sized,
            **state.bound("priority", question.priority),
        )
        bullets(note.text for note in choice.reason_notes if note not in warned)
        if choice.unmeasured:
            st.markdown("**Still unmeasured**")
            bullets(choice.unmeasured)


@st.cache_resource(ttl=10, max_entries=16, show_spinner="Working out each choice")
def _answered(key: int, folder: str, stored: tuple[int, ...], _asked: Question) -> Answer:
    targets = api.Targets(*_asked.targets_ms)
    results = speed_inputs.stored_results()
    return api.answer_for(
        _asked.setup, _asked.load, _asked.priority, _asked.gpu_per_hour, targets, results
    )


def _deployment(answer: Answer) -> Deployment | None:
    """The pasted one, while the question is still about its model."""
    deployment = paste_box.loaded_deployment()
    named = deployment and deployments.model_of(deployment)
    model = answer.setup.model
    return deployment if named in (None, model.name, model.hf_id, state.get("model")) else None


def _served_today(deployment: Deployment | None, answer: Answer) -> str | None:
    if deployment is None:
        return None
    return api.variant_of(replace(answer.setup, flags=deployment.flags)).name


def _command(answer: Answer, deployment: Deployment | None) -> None:
    if not (served := answer.choice.setup):
        return
    fleet = answer.chosen.fleet if answer.chosen else None
    if deployment and fleet and fleet.replicas != (deployment.replicas or 1):
        st.caption(f"Also set the number of replicas to {fleet.replicas:,}.")
    if not (deployment and file_change.show(deployment, served)):
        st.code(answer.choice.command, language="bash", wrap_lines=True)


def _next_steps(answer: Answer) -> None:
    wider = api.on_more_gpus(answer)
    if check := finding_out.quality_check(answer, wider):
        _find_out("Check quality", check)
    if check := finding_out.speed_check(answer):
        _find_out("Measure speed", check)
    if wider:
        baseline = in_words(answer.columns[0].variant)
        st.button(
            f"Try {wider.flags.tensor_parallel_size} GPUs",
            help=plain(f"{baseline} does not run as it stands."),
            on_click=state.change_setup,
            args=[wider.flags],
        )


def _find_out(label: str, check: Check) -> None:
    if not st.button(label, type="primary" if check.kind == "quality" else "secondary"):
        return
    choices = ways_forward.run_choices(check)
    if check.obstacle:
        st.dialog(label, width="medium")(ways_forward.show)(check, choices)
    else:
        # vLLM gets the flags that the check was planned with, and the machine's own engine.
        flags = check.flags.given() if default_engine() == "vllm" else {}
        ways_forward.open_run(choices | flags | {"engine": None})


def _links(answer: Answer) -> None:
    """Memory opens on the recommended flags, and the others on the question."""
    asked = state.link_params() | {"model": state.get("model", answer.setup.model.name)}
    served = answer.choice.setup or answer.setup
    flags = {
        name: " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for name, value in served.flags.given().items()
    }
    st.space("stretch")
    st.caption("The detail:", width="content")
    st.page_link("pages/memory.py", label="Memory", query_params=asked | flags)
    st.page_link("pages/speed.py", label="Speed", query_params=asked)
    tested = [each for each in (answer.chosen, *answer.columns) if each and each.candidate.quality]
    if tested and (quality := tested[0].candidate.quality):
        target = {"experiment": quality.experiment_id}
        st.page_link("pages/compare.py", label="Quality", query_params=target)
    st.page_link("pages/cost.py", label="Cost", query_params=asked)
    if answer.sized:
        st.page_link("pages/size.py", label="Size", query_params=asked)
