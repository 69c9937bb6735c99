"""Reading a server, watching it, and showing what it has seen."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import streamlit as st

from workbench.api import inspection, memory, snapshots
from workbench.api.inspection import Inspection, Snapshot, Traffic
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.text import decode
from workbench.ui.common import access, blocks, deletion, state
from workbench.ui.common.text import errors_shown, plain
from workbench.views.performance.traffic import traffic_chart, traffic_rows

_WATCH, _UNSTORED = "inspect_watch", "inspect_unstored"
_INTERVAL_S = 2
_DURATIONS_S = {"Once": 0, "1 minute": 60, "5 minutes": 300, "15 minutes": 900}
_LOAD_KEYS = (
    *("concurrency", "concurrency_cap", "request_rate", "burstiness", "num_prompts"),
    *("length_cv", "prefix_share", "random_range_ratio"),
)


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
            asked = st.form_submit_button("Inspect", type="primary", disabled=locked)
        st.caption(access.READ_ONLY_HELP if locked else "It reads /metrics, and sends no prompt.")
        if asked and not locked:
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
    # A server that restarts is silent for a while.
    with suppress(WorkbenchError):
        watch.seen.append(inspection.scrape(watch.url, watch.seen[-1]))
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
    # One GPU is no flag, which leaves Size free to search.
    split = gpus if gpus > 1 else None
    return inspection.inspection_of(source, traffic, gpu, model, tensor_parallel_size=split)


def _show(found: Inspection) -> None:
    box = {"cache": st.error, "other": st.warning, "none": st.success, "unknown": st.info}
    box[found.bottleneck](plain(found.sentence))
    seen, change = st.columns(2, gap="large")
    with seen:
        if rows := traffic_rows(found.traffic):
            blocks.table(rows)
    with change:
        if found.fp8_cache:
            st.markdown("**With an FP8 cache** (predicted)")
            blocks.bullets(note.text for note in found.fp8_cache)
        st.caption(plain("\n".join(note.text for note in found.warnings)))
        with st.container(horizontal=True):
            for label, page in {"See this load on Speed": "speed", "Size a fleet": "size"}.items():
                if found.load and st.button(label):
                    _hand_over(found, page)
        if found.load and not found.gpu_known:
            st.caption("Choose its GPU in the sidebar first, or those pages keep their own.")
    if len(found.traffic.snapshots) > 1:
        st.plotly_chart(found.chart())


def _hand_over(found: Inspection, page: str) -> None:
    choices: dict[str, Any] = dict.fromkeys(_LOAD_KEYS) | found.load_options
    if setup := found.setup:
        choices |= {"gpu": setup.gpu.name, "gpu_memory_gib": None} if found.gpu_known else {}
        state.change_setup(setup.flags, anew=True, model=setup.model.name, **choices)
    else:
        state.put(**choices)
    st.switch_page(f"pages/{page}.py", query_params=state.link_params())
