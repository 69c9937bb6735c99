"""Reading a server, watching it, and showing what it has seen."""

import time
from dataclasses import dataclass, replace
from typing import Any

import streamlit as st

from workbench.api import inspection, memory, snapshots
from workbench.api.inspection import Inspection, Snapshot, Traffic
from workbench.api.memory import Setup
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.text import decode
from workbench.core.words import listed
from workbench.ui.common import access, asked, blocks, deletion, downloads, paste_box, state
from workbench.ui.common.text import errors_shown, plain
from workbench.views.performance.traffic import traffic_chart

_WATCH, _UNSTORED = "inspect_watch", "inspect_unstored"
_INTERVAL_S = 2
_DURATIONS_S = {"Once": 0, "1 minute": 60, "5 minutes": 300, "15 minutes": 900}


@dataclass
class _Watch:
    url: str
    until: float
    seen: list[Snapshot]


def sources() -> None:
    live, saved = st.tabs(["A running server", "Saved metrics or a log"])
    locked = access.read_only()
    with live, st.form("inspect_url", border=False):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            url = st.text_input("Server", placeholder="http://127.0.0.1:8000", disabled=locked)
            duration = st.selectbox("Watch for", _DURATIONS_S, width=160)
            pressed = st.form_submit_button("Inspect", type="primary", disabled=locked)
        st.caption(access.READ_ONLY_HELP if locked else "It reads /metrics, and sends no prompt.")
        if pressed and not locked:
            with errors_shown():
                url = inspection.checked_url(url if "://" in url else f"http://{url.strip()}")
                until = time.monotonic() + _DURATIONS_S[duration]
                st.session_state[_WATCH] = _Watch(url, until, [inspection.scrape(url)])
    with saved, st.form("inspect_file", border=False, clear_on_submit=True):
        pasted = st.text_area(
            "Metrics or log lines",
            height=100,
            placeholder="What `curl http://127.0.0.1:8000/metrics` prints, or the lines of "
            "vLLM's log that say “Running: … Waiting: …”.",
        )
        upload = st.file_uploader("Or a file")
        if st.form_submit_button("Read it", type="primary"):
            with errors_shown():
                if upload and pasted.strip():
                    raise InputError("There is both a text and a file. Give one of them.")
                name = upload.name if upload else "The pasted text"
                content = decode(upload.getvalue(), name, lossy=True) if upload else pasted
                _keep(name, inspection.traffic_in(content, name))


def _keep(source: str, traffic: Traffic) -> None:
    st.session_state.pop(_WATCH, None)
    if access.read_only():
        st.session_state[_UNSTORED] = source, traffic
        state.put(inspection=None)
    else:
        state.put(inspection=snapshots.save_snapshots(source, traffic))


def result() -> None:
    watch: _Watch | None = st.session_state.get(_WATCH)
    if watch and time.monotonic() < watch.until:
        _watching(watch)
        return
    with errors_shown():
        if watch:
            _keep(watch.url, Traffic(watch.seen))
        if seen := _chosen():
            _show(_with_card(*seen))


@st.fragment(run_every=_INTERVAL_S)
def _watching(watch: _Watch) -> None:
    if st.button("Stop and judge") or time.monotonic() >= watch.until:
        watch.until = 0
        st.rerun()
    inspection.read_again(watch.url, watch.seen)
    if gaps := Traffic(watch.seen).gaps:
        st.warning(plain(gaps.text))
    st.caption(plain(f"Watching {watch.url}, for {watch.until - time.monotonic():.0f} s more."))
    st.plotly_chart(traffic_chart(Traffic(watch.seen)), key="watch_chart")


def _chosen() -> tuple[str, Traffic] | None:
    chosen = state.get("inspection")
    titles = {
        each.inspection_id: f"{each.created_at:%b %d %H:%M} UTC, {each.source}"
        for each in snapshots.stored_inspections()
    }
    with st.sidebar:
        if titles:
            st.selectbox(
                "Earlier inspections",
                titles,
                index=None,
                format_func=titles.__getitem__,
                **state.bound("inspection", chosen if chosen in titles else None),
            )
        if chosen in titles:
            downloads.export_button(chosen, "inspection")
        if chosen in titles and deletion.confirmed("inspection", chosen, titles[chosen]):
            snapshots.delete_inspection(chosen)
            state.put(inspection=None)
            st.rerun()
    return snapshots.stored_traffic(chosen) if chosen else st.session_state.get(_UNSTORED)


def _with_card(source: str, traffic: Traffic) -> Inspection:
    """What metrics do not say is asked beside the answer, and belongs to this server alone."""
    with st.sidebar:
        key = f"{source}{traffic.last.model}"
        gpu = st.selectbox(
            "Its GPU",
            memory.gpu_names(),
            index=None,
            placeholder="Choose it to predict speed",
            key=f"gpu {key}",
        )
        gpus = st.number_input("GPUs for each engine", 1, 64, key=f"gpus {key}")
        model = None
        if not inspection.inspection_of(source, traffic).setup:
            model = st.selectbox("Its model", memory.model_names(), index=None, key=f"model {key}")
    # One GPU is no flag, which leaves a fleet free to search.
    split = gpus if gpus > 1 else None
    return inspection.inspection_of(source, traffic, gpu, model, tensor_parallel_size=split)


def _show(found: Inspection) -> None:
    box = {"cache": st.error, "other": st.warning, "none": st.success, "unknown": st.info}
    box[found.bottleneck](plain(found.sentence))
    blocks.show(found.findings()[1:])
    if found.load:
        _ways_on(found)
    if len(found.traffic.snapshots) > 1:
        st.plotly_chart(found.chart())


def _ways_on(found: Inspection) -> None:
    """Nothing goes on to the decision but what was observed, or what the user has given here."""
    missing = ["model"] * (not found.setup) + ["GPU"] * (not found.gpu_known)
    seen = found.traffic.request_rate
    with st.container(horizontal=True, vertical_alignment="bottom"):
        one = st.button("Decide for this server", type="primary", disabled=bool(missing))
        rate = st.number_input(
            "Requests a second, for a fleet",
            0.0001,
            1e6,
            seen and min(max(float(f"{seen:.3g}"), 0.0001), 1e6),
            step=1.0,
            format="%g",
            placeholder="not seen",
            help="The mean that this server has seen. A busy hour has more.",
            key=f"rate {found.source}{seen}",
            width=230,
        )
        fleet = st.button("Size a fleet", disabled=bool(missing) or not rate)
    if missing:
        st.caption(
            f"The metrics do not give its {listed(missing)}. Choose in the sidebar to go on."
        )
    elif not rate:
        st.caption("No rate was seen. Enter one to size a fleet, or watch the server for a while.")
    if found.traffic.hits_may_rise:
        st.caption(
            "The decision starts from today's hit share for every cache, so it may understate "
            "FP8. If these are conversations, describe them there, or give a trace."
        )
    if found.setup and (one or fleet):
        _hand_over(found, found.setup, rate if fleet else None)


def _hand_over(found: Inspection, setup: Setup, fleet_rate: float | None) -> None:
    # Metrics show few flags, so a pasted deployment of the same model keeps its own.
    deployment = paste_box.deployment_of(setup.model.name)
    flags = replace(deployment.flags if deployment else VllmFlags(), **setup.flags.given())
    if (engines := len(found.traffic.last.engines)) > 1:
        flags = replace(flags, data_parallel_size=engines)
    state.change_setup(
        flags, anew=True, model=setup.model.name, gpu=setup.gpu.name, gpu_memory_gib=None
    )
    load: dict[str, Any] = dict(found.load_options)
    own_rate = load.pop("request_rate", None)
    rates = {"request_rate": fleet_rate, "server_rate": None if fleet_rate else own_rate}
    asked.put_load(**load, **rates, fleet_gpus=None, keep_flags=None)
    st.switch_page("pages/overview.py", query_params=state.link_params())
