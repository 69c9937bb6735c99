"""The one question that the URL holds for every page, and its answer."""

import re
from typing import Any

import streamlit as st

from workbench.api import memory
from workbench.api.answer import SEARCHABLE_FLAGS, Answer, Evaluation, Question
from workbench.api.evidence import Evidence, stored_evidence
from workbench.api.load import uploaded_trace
from workbench.api.memory import Setup
from workbench.core.errors import InputError
from workbench.core.fields import options_of
from workbench.core.goal import PRIORITY_WORDS, Goal
from workbench.core.load import Load
from workbench.core.load_kinds import LOAD_KINDS
from workbench.core.paths import home
from workbench.core.trace import Trace
from workbench.ui.common import fields, state

LOAD = {name: each for name, each in options_of(Load).items() if each.label}
GOAL = {name: each for name, each in options_of(Goal).items() if each.span}
MOST_OTHER_GPUS = 7
# What a link that gives only part of a load is completed with. The fields show them.
_REST_OF_A_LOAD = {"input_len": 4096, "output_len": 256, "concurrency": 16}
_USUAL_TURN_LEN = 100
_USUAL_TARGETS = {"ttft_ms": 2000, "tpot_ms": 50}
# Opening the store takes as long as drawing a chart, so a run of changes shares one read.
_FRESH_FOR_S = 10


def question(setup: Setup, one_server: bool = False) -> Question:
    """`one_server` asks about one server, although the URL may ask about a fleet."""
    aims: dict[str, Any] = {name: fields.value_of(each) for name, each in GOAL.items()}
    aims["priority"] = state.get("priority") if state.get("priority") in PRIORITY_WORDS else None
    setups = [setup]
    if fleet := is_fleet() and not one_server:
        aims |= _completed(aims, _USUAL_TARGETS)
        setups += [memory.on_gpu(setup, name) for name in other_gpus(setup)]
    else:
        aims |= dict.fromkeys([*_USUAL_TARGETS, "fleet_gpus"])
    prices = ((e.gpu.name, state.number(price_key(e.gpu.name), 0, 1e4)) for e in setups)
    return Question(
        tuple(setups),
        load(fleet),
        Goal(**{name: value for name, value in aims.items() if value is not None}),
        tuple((gpu, dollars) for gpu, dollars in prices if dollars is not None),
        () if state.get("keep_flags") else SEARCHABLE_FLAGS,
    )


def is_fleet() -> bool:
    return bool(fields.value_of(LOAD["request_rate"]) or fields.value_of(GOAL["fleet_gpus"]))


def load(fleet: bool) -> Load:
    """A fleet's rate is `request_rate`, and one server's is `server_rate`."""
    if trace_id := state.get("trace"):
        try:
            return _recorded(uploaded_trace(trace_id), fleet)
        except InputError as problem:
            state.drop("trace", str(problem))
    if not any(state.get(key) for key in (*_REST_OF_A_LOAD, "length_cv", "random_range_ratio")):
        put_kind("chat")
    given = {name: fields.value_of(each) for name, each in LOAD.items()}
    given |= _completed(given, _REST_OF_A_LOAD)
    if not fleet:
        given["request_rate"] = state.number("server_rate", *LOAD["request_rate"].span or ())
    elif state.get("fleet_gpus"):
        given["request_rate"] = 1.0  # the search finds the rate
    if given["request_rate"]:
        given["concurrency"] = state.number("concurrency_cap", *LOAD["concurrency"].span or ())
    # A field that another choice has hidden is not in force.
    given["trace_speed"] = None
    if given["length_cv"]:
        given["random_range_ratio"] = None
    if (given["turns"] or 1) > 1:
        given["turn_len"] = given["turn_len"] or _USUAL_TURN_LEN
    else:
        given["turn_len"] = given["think_s"] = None
    given["shared_len"] = min(given["shared_len"] or 0, given["input_len"])
    if given["turn_len"] or given["shared_len"]:
        given["prefix_share"] = None
    if lengths := state.get("input_lens", "").split():
        if not all(re.fullmatch(r"[0-9]{1,8}", each) for each in lengths):
            raise InputError("input_lens in the link must be counts of tokens.")
        given |= {
            "input_lens": tuple(map(int, lengths)),
            "lens_estimated": bool(state.get("lens_estimated")),
        }
    return Load(**{name: value for name, value in given.items() if value is not None})


def _recorded(trace: Trace, fleet: bool) -> Load:
    """For a fleet, it is played at the fleet's rate."""
    names = ["trace_speed"] if trace.request_rate else ["think_s", *["concurrency"] * (not fleet)]
    given = {name: fields.value_of(LOAD[name]) for name in (*names, "acceptance_rate")}
    found = Load.of_trace(trace, **{k: v for k, v in given.items() if v is not None})
    return found.at_rate(fields.value_of(LOAD["request_rate"]) or 1.0) if fleet else found


def _completed(given: dict[str, Any], defaults: dict[str, int]) -> dict[str, int]:
    """Those that are missing, which the URL then holds too."""
    missing = {name: value for name, value in defaults.items() if given[name] is None}
    state.put(**missing)
    return missing


def put_load(**options: Any) -> None:
    """Replace the whole load. The rates stay, unless they are given."""
    whole = dict.fromkeys(
        [*LOAD, "trace", "load", "option", "concurrency_cap", "input_lens", "lens_estimated"]
    )
    del whole["request_rate"]
    state.put(**whole | options)


def put_kind(name: str) -> None:
    """A kind stands in the URL as its figures, so that every page shows the same load."""
    figures = vars(LOAD_KINDS[name].load)
    put_load(**{key: figures[key] for key, each in LOAD.items() if figures[key] != each.default})


def other_gpus(setup: Setup) -> list[str]:
    chosen = state.get("other_gpus", "").split(",")
    return [n for n in memory.gpu_names() if n in chosen and n != setup.gpu.name][:MOST_OTHER_GPUS]


def price_key(gpu: str) -> str:
    return state.PRICE_PREFIX + re.sub(r"\W+", "_", gpu.lower())


def answer(asked: Question) -> Answer:
    found, fingerprint = _evidence(str(home()))
    return _answered((hash(asked), fingerprint), asked, found)


def option_key(option: Evaluation) -> str:
    return f"{option.name} on {option.gpu}"


def in_view(found: Answer) -> Evaluation | None:
    """The option that the URL names, or else the advised one."""
    options = {option_key(each): each for each in found.decision.options}
    return options.get(state.get("option", ""), found.best)


def evidence(fresh: bool = False) -> Evidence:
    if fresh:
        _evidence.clear()
    return _evidence(str(home()))[0]


@st.cache_resource(ttl=_FRESH_FOR_S, show_spinner=False)
def _evidence(folder: str) -> tuple[Evidence, int]:
    found = stored_evidence()
    return found, hash(repr(found))


@st.cache_resource(max_entries=16, show_spinner="Working out each choice")
def _answered(key: tuple[int, int], _asked: Question, _evidence: Evidence) -> Answer:
    return Answer.to(_asked, _evidence)
