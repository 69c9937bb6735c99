"""The list of experiments, and what can be done with one."""

import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from workbench.api import results
from workbench.api.files import Labels, import_bytes, takes_labels
from workbench.core.rows import ListedExperiment
from workbench.ui.common import state, uploads
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.downloads import report_buttons
from workbench.ui.common.text import errors_shown, plain

_FILTERS = {"model": "Model", "kind": "Kind", "origin": "Origin", "verdict": "Verdict"}
_IMPORT_FIELDS = ("encoding", "gpu", "gpu_memory_gib", "variant", "model")
_TERMS = {
    "Verdict": "That of the worst variant, by the margins at launch.",
    "Origin": "Measured comes from vLLM, emulated from the torch engine, imported from a file.",
}


def show_experiments(listed: pd.DataFrame) -> None:
    with st.sidebar:
        rows = results.listed_rows(_filtered(listed))
    if not rows:
        st.info("No experiment matches. Clear a filter in the sidebar.")
        return
    ids = [row["experiment_id"] for row in rows]
    chosen = ids.index(_selected_id(ids))
    # A selection is a row's number, so it must not outlive the rows that it was made among.
    key = f"experiments-{hash((*ids, chosen))}"
    st.dataframe(
        pd.DataFrame(map(_shown, rows)),
        hide_index=True,
        height=min(320, 38 + 35 * len(rows)),
        column_config={
            name: st.column_config.TextColumn(help=text) for name, text in _TERMS.items()
        },
        key=key,
        selection_mode="single-row-required",
        selection_default={"selection": {"rows": [chosen]}},
        on_select=lambda: state.put(experiment=ids[st.session_state[key].selection.rows[0]]),
    )
    with st.container(border=True):
        _show_one(rows[chosen])


def open_link(row: ListedExperiment, label: str | None = None) -> None:
    page, key = (
        ("speed", "speed_experiment") if row["kind"] == "speed" else ("compare", "experiment")
    )
    st.page_link(
        f"pages/{page}.py",
        label=label or f"Open in {page.title()}",
        icon=f":material/{page}:",
        query_params={key: row["experiment_id"]},
    )


def facts(row: ListedExperiment) -> str:
    verdict = row["verdict"] and f"worst variant: {_in_words(row['verdict'])}"
    origin = f"{row['origin']}, on {row['device'] or 'an unknown device'}"
    return plain(" · ".join(filter(None, [_when(row), origin, verdict])))


def show_import() -> None:
    st.markdown(
        "An exported experiment, chat or inspection, a vLLM start-up log, or a benchmark result."
    )
    if read_only():
        st.info(READ_ONLY_HELP)
        return
    files = st.file_uploader("Files", accept_multiple_files=True)
    with st.form("import", border=False):
        given = [_import_fields(file) for file in files]
        submitted = st.form_submit_button("Import", type="primary")
    if submitted and not files:
        st.info("Choose a file first.")
    for file, (encoding, gib, labels) in zip(files, given, strict=True) if submitted else ():
        with errors_shown(), uploads.fields_offered(*_IMPORT_FIELDS):
            imported = import_bytes(file.getvalue(), file.name, encoding, gib, **labels)
            st.success(plain("\n".join([f"{file.name}:", *imported.lines])))
            if "experiment_id" in imported:
                open_link(results.find_experiment(imported["experiment_id"]))
            elif chat := imported.get("conversation_id"):
                st.page_link("pages/live.py", label="Open in Live", query_params={"chat": chat})
            elif seen := imported.get("inspection_id"):
                link = {"inspection": seen}
                st.page_link("pages/inspect.py", label="Open in Inspect", query_params=link)


def _import_fields(file: UploadedFile) -> tuple[str | None, float | None, Labels]:
    """One file's encoding, and what it may not record."""
    if not takes_labels(file.getvalue()):
        return None, None, {}
    with st.container(border=True):
        st.text(f"{file.name}: fill in what it does not record")
        cells = [*st.columns(3), *st.columns(4)]

        def typed(cell: int, label: str, example: str | None = None) -> str | None:
            key = f"import-{cell}-{file.file_id}"
            return cells[cell].text_input(label, placeholder=example, key=key).strip() or None

        labels = Labels(
            gpu=typed(0, uploads.LABELS["gpu"], "such as H100"),
            gpu_count=typed(1, "GPUs behind the server"),
            variant=typed(2, uploads.LABELS["variant"], "such as bf16/fp8"),
            model=typed(3, uploads.LABELS["model"]),
            vllm_version=typed(4, "vLLM version"),
        )
        gib = cells[5].number_input(
            uploads.LABELS["gpu_memory_gib"],
            0.1,
            100_000.0,
            value=None,
            help="For a log from a card that is not in the catalogue: the total that CUDA reports.",
            key=f"import-memory-{file.file_id}",
        )
        with cells[6]:
            return uploads.encoding_field(file), gib, labels


def _in_words(verdict: str) -> str:
    """The code alone does not tell drift from failure."""
    words = {"within_margin": "passes", "degraded": "does not pass", "inconclusive": "not settled"}
    return words.get(verdict, verdict)


def _when(row: ListedExperiment) -> str:
    return "shipped demo" if row["is_demo"] else f"{row['created_at']:%Y-%m-%d %H:%M} UTC"


def _selected_id(ids: list[str]) -> str:
    """The one picked, else the one shown last: a run that lands must not take its place."""
    wanted = (state.get("experiment"), st.session_state.get("shown-experiment"), ids[0])
    selected: str = next(each for each in wanted if each in ids)
    st.session_state["shown-experiment"] = selected
    return selected


def _filtered(listed: pd.DataFrame) -> pd.DataFrame:
    search = st.text_input(
        "Search",
        placeholder="name, note, GPU, variant",
        **state.bound("search", state.get("search", "")),
    )
    tag = _filter("Tag", "tag", {tag for tags in listed["tags"] for tag in tags})
    chosen = {
        key: _filter(label, key, set(listed[key].dropna())) for key, label in _FILTERS.items()
    }
    equals = {key: value for key, value in chosen.items() if value}
    return results.matching(listed, search or "", [tag] if tag else [], **equals)


def _filter(label: str, column: str, values: set[str]) -> str | None:
    key = f"only_{column}"
    shown = state.get(key) if state.get(key) in values else None
    return st.selectbox(
        label,
        sorted(values),
        None,
        _in_words if column == "verdict" else str,
        placeholder="Any",
        **state.bound(key, shown),
    )


def _shown(row: ListedExperiment) -> dict[str, object]:
    return {
        "Name": results.title(row),
        "When (UTC)": "shipped" if row["is_demo"] else f"{row['created_at']:%Y-%m-%d %H:%M:%S}",
        "Verdict": _in_words(row["verdict"] or ""),
        "Origin": row["origin"],
        "Tags": ", ".join(row["tags"]),
        "Kind": row["kind"],
        "Variants": row["variants"],
        "Model": row["model"],
    }


def _show_one(row: ListedExperiment) -> None:
    st.markdown(f"**{plain(results.title(row))}**")
    runs = f"{row['finished_runs']} of {len(row['variants'] or ())} runs finished"
    st.caption(f"{facts(row)} · {runs} · {plain(row['experiment_id'])}")
    # The table may cut these off.
    lists = {"Model": [row["model"]], "Variants": row["variants"], "Tags": row["tags"]}
    lines = [f"{name}: {' · '.join(items)}" for name, items in lists.items() if items]
    st.caption(plain("\n".join(lines)))
    if row["note"]:
        st.text(row["note"])
    locked = READ_ONLY_HELP if read_only() else None
    fixed = locked or ("The demo cannot be changed." if row["is_demo"] else None)
    once = locked or ("A benchmark file holds no request." if row["origin"] == "imported" else None)
    with st.container(horizontal=True, vertical_alignment="center"):
        open_link(row)
        report_buttons(row["experiment_id"])
        again = _action("Run again", "replay", row["experiment_id"], once)
        edit = _action("Edit", "edit", row["experiment_id"], fixed)
        delete = _action("Delete", "delete", row["experiment_id"], fixed)
    if again:
        _run_again(row["experiment_id"])
    elif edit:
        _edit(row)
    elif delete:
        _delete(row)


def _action(label: str, icon: str, experiment_id: str, refusal: str | None) -> bool:
    """Keyed by id, so that a press is dropped if another experiment has taken this one's place."""
    pressed = st.button(
        label,
        key=f"{icon}-{experiment_id}",
        icon=f":material/{icon}:",
        disabled=bool(refusal),
        help=refusal,
    )
    # A disabled button is only a hint to the browser, so the server checks again.
    return pressed and not refusal


def _identify(row: ListedExperiment) -> None:
    """Runs of one model and workload share a title."""
    st.text(f"{results.title(row)}\n{row['experiment_id']} · {_when(row)}")


def _run_again(experiment_id: str) -> None:
    from workbench.api.quality import rerun_spec
    from workbench.ui.run.job_panel import launch

    launch(rerun_spec(experiment_id))
    st.switch_page("pages/run.py")


@st.dialog("Name, tags and note")
def _edit(row: ListedExperiment) -> None:
    _identify(row)
    with errors_shown(), st.form(f"labels-{row['experiment_id']}", border=False):
        name = st.text_input("Name", row["name"] or "")
        tags = st.text_input("Tags, with commas between", ", ".join(row["tags"]))
        note = st.text_area("Note", row["note"] or "")
        if st.form_submit_button("Save", type="primary"):
            results.label_experiment(row["experiment_id"], name, tags.split(","), note)
            st.rerun()


@st.dialog("Delete this experiment?")
def _delete(row: ListedExperiment) -> None:
    _identify(row)
    st.markdown("Its runs, prompts and outputs go too. Only an export can bring it back.")
    with errors_shown(), st.container(horizontal=True):
        if st.button("Delete for good", key=f"confirm-{row['experiment_id']}", type="primary"):
            results.delete_experiment(row["experiment_id"])
            state.put(experiment=None)
            st.rerun()
        if st.button("Keep it"):
            st.rerun()
