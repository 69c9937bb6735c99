"""The front page's question: a model, a GPU and a kind of load, for one server or a fleet."""

import streamlit as st

from workbench.api import memory
from workbench.api.answer import SEARCHABLE_FLAGS
from workbench.api.memory import Setup
from workbench.core.flags import VllmFlags
from workbench.core.goal import PRIORITY_WORDS
from workbench.core.load import Load
from workbench.core.load_kinds import LOAD_KINDS, kind_of
from workbench.core.words import listed
from workbench.ui.common import asked, flags_in_force, load_fields, pickers, state
from workbench.ui.common.asked import GOAL, LOAD
from workbench.ui.common.fields import field
from workbench.ui.common.text import plain

_OWN = "own"


def ask() -> Setup | None:
    """Draw the question. None after a message has said what is missing."""
    fleet = asked.is_fleet()
    load = asked.load(fleet)
    kind = _OWN if state.get("load") == _OWN else kind_of(load) or _OWN
    columns = st.columns([3.7, 2.3, 0.9, 1.55, 1.65, 1.65, 1.3])
    with columns[0]:
        model = pickers.pick_model(roomy=True)
    with columns[1]:
        gpu = pickers.pick_gpu(roomy=True)
    with columns[2]:
        _gpu_count(fleet)
    with columns[3]:
        _pick_kind(kind)
    with columns[4]:
        why = "Give the rate of all your traffic, and the answer is a fleet that carries it."
        field(LOAD["request_rate"], ("fleet_gpus", "server_rate"), help=why, empty="one server")
    with columns[6]:
        version = pickers.pick_version()
    if model is None or gpu is None or version is None:
        return None
    with columns[5]:
        _price("One GPU (\\$ an hour)", gpu.name)
    with st.container(horizontal=True):
        setup = pickers.with_rates(pickers.setup_of(model, gpu, version))
        if not fleet and load.request_rate and not load.recorded:
            load_fields.server_rate()
        if kind == _OWN:
            load_fields.lengths_and_pace(load, fleet)
        if fleet:
            _fleet(setup)
    _in_force(setup, load, kind, fleet)
    return setup


def _gpu_count(fleet: bool) -> None:
    count = state.flags().tensor_parallel_size or 1
    if fleet and not state.get("keep_flags"):
        why = "For a fleet, the GPUs of each server are searched."
        st.text_input("GPUs", placeholder="any", disabled=True, help=why)
        return
    st.number_input(
        "GPUs",
        1,
        max(1024, count),
        help="For one server: `--tensor-parallel-size`.",
        **state.bound("tensor_parallel_size", count, lambda n: n if n > 1 else None),
    )


def _pick_kind(kind: str) -> None:
    def pick() -> None:
        name = st.session_state[binding["key"]]
        state.put(load=_OWN) if name == _OWN else asked.put_kind(name)

    titles = {name: each.title for name, each in LOAD_KINDS.items()} | {_OWN: "Your own"}
    assumed = (f"**{e.title}** assumes {e.load.words}." for e in LOAD_KINDS.values())
    binding = state.bound("load", kind)
    st.selectbox(
        "Load",
        titles,
        format_func=titles.__getitem__,
        help="\n\n".join(assumed),
        **binding | {"on_change": pick},
    )


def _price(label: str, gpu: str) -> None:
    key = asked.price_key(gpu)
    if (dollars := state.number("gpu_per_hour", 0, 1e4)) is not None:
        # As `cost` names it. A price belongs to one card, so it is kept under that card's name.
        state.put(**{"gpu_per_hour": None, key: dollars})
    binding = state.bound(key, state.number(key, 0, 1e4))
    st.number_input(label, 0.0, 1e4, None, step=0.1, placeholder="no price", **binding)


def _fleet(setup: Setup) -> None:
    goal = asked.question(setup).goal
    field(GOAL["ttft_ms"], default=goal.ttft_ms)
    field(GOAL["tpot_ms"], default=goal.tpot_ms)
    if goal.fleet_gpus:
        field(GOAL["fleet_gpus"], label="GPUs that you own")
    others = asked.other_gpus(setup)
    st.multiselect(
        "Other GPUs to compare",
        [name for name in memory.gpu_names() if name != setup.gpu.name],
        max_selections=asked.MOST_OTHER_GPUS,
        **state.bound("other_gpus", others, ",".join),
    )
    for name in others:
        _price(plain(f"One {name} ($ an hour)"), name)


def _in_force(setup: Setup, load: Load, kind: str, fleet: bool) -> None:
    """What the answer assumes beside the fields, including settings made on other pages."""
    lead = "Your load has" if kind == _OWN else f"{LOAD_KINDS[kind].title} assumes"
    given = setup.flags.given()
    searchable = {name: given[name] for name in SEARCHABLE_FLAGS if fleet and name in given}
    with st.container(horizontal=True, vertical_alignment="center"):
        # In a container of its own, a long caption wraps in place of the button beside it.
        st.container().caption(
            plain(f"{lead} {listed(load.request_words) if fleet else load.words}.")
        )
        if searchable:
            st.checkbox(
                f"Keep my `{' '.join(VllmFlags(**searchable).to_args())}`",
                help="They describe one server today. Unless you keep them, a fleet is tried "
                "with other values too.",
                **state.bound("keep_flags", bool(state.get("keep_flags")), lambda on: on or None),
            )
        more = st.popover(
            "More of the question", type="tertiary", key="more_open", on_change="rerun"
        )
    if more.open:
        with more, st.container(width=420):
            _more(setup, load, fleet)
    flags_in_force.show(without=[*searchable, "tensor_parallel_size"])


def _more(setup: Setup, load: Load, fleet: bool) -> None:
    load_fields.trace_file(load, setup.model.name)
    if not state.get("fleet_gpus"):
        field(GOAL["fleet_gpus"], ("request_rate", "server_rate"), label="GPUs that you own")
    if not fleet:
        st.radio(
            "What comes first",
            PRIORITY_WORDS,
            format_func=lambda name: PRIORITY_WORDS[name].capitalize(),
            **state.bound("priority", asked.question(setup).goal.priority),
        )
    load_fields.details(load)
    if setup.flags.speculation:
        field(LOAD["acceptance_rate"])
    load_fields.prompt_file(load, setup.model.name)
