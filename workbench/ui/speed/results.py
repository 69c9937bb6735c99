"""The Speed page's views of stored results and of published ones, and the import form."""

from typing import NamedTuple

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from workbench.api import benchmarks, measurements
from workbench.core.flags import VllmFlags
from workbench.core.text import decoded
from workbench.ui.common import asked, blocks, state, uploads
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.blocks import bullets, lead
from workbench.ui.common.text import errors_shown, plain
from workbench.views.performance.timings import beside_prediction

_HIDDEN_COLUMNS = (
    "model",
    "device",
    "position",
    "command",
    "warnings",
    "result_sha256",
    "run_id",
    "variant_name",
    "is_rerun",
)


def follow_link() -> None:
    """A link that names an experiment opens it, without those that were last chosen beside it."""
    if "speed_experiment" in st.query_params:
        if "also" not in st.query_params:
            state.put(also=None)
        if "speed_view" not in st.query_params:
            state.put(speed_view="Measurements")
            asked.evidence(fresh=True)
    # Both go into the URL together, so that only a link has one without the other.
    _wanted()


def show_measurements() -> None:
    answer, chooser, results = st.container(), st.container(), st.container()
    # Streamlit closes an expander whose `expanded` changes, so it is decided once a session.
    opened = st.session_state.setdefault("import-opened", not list(asked.evidence().timings))
    with st.expander("Import a benchmark result", expanded=opened):
        _import_form()
    points = list(asked.evidence().timings)
    labels = {point["experiment_id"]: _label(point) for point in points}
    wanted = _wanted()
    if not labels and not wanted:
        with answer:
            lead("Nothing has been measured yet.")
            st.markdown("Choose Speed on the Run page to time vLLM, or import a result below.")
        return
    chosen = [each for each in wanted or list(labels)[:1] if each in labels]
    if missing := [each[:40] for each in wanted if each not in labels]:
        chooser.warning(
            plain(
                f"Experiment {', '.join(missing)} has no speed results. It may have stopped before "
                "its first load, or been deleted. Choose another, or import one."
            )
        )
    st.session_state["speed-experiments"] = chosen
    chooser.multiselect(
        "Experiments",
        list(labels),
        format_func=labels.__getitem__,
        key="speed-experiments",
        on_change=lambda: _choose(st.session_state["speed-experiments"]),
        help="Choose several to compare them, such as one imported file for each variant.",
    )
    if not chosen:
        with answer:
            lead("There is nothing to show for this experiment.")
        return
    result = measurements.pooled([point for point in points if point["experiment_id"] in chosen])
    with answer:
        lead(f"{result.origin.capitalize()}: {result.findings[0]}")
    with results:
        _show_result(result)


def _wanted() -> list[str]:
    return list(
        dict.fromkeys(f"{state.get('speed_experiment', '')} {state.get('also', '')}".split())
    )


def _choose(ids: list[str]) -> None:
    state.put(speed_experiment=ids[:1], also=ids[1:])


def _label(point: measurements.TimedPoint) -> str:
    name = point["experiment_name"] or f"{point['created_at']:%Y-%m-%d %H:%M}"
    device = point["device"] or "an unknown device"
    return f"{name}: {point['model']} on {device} ({point['experiment_id']})"


def _show_result(result: measurements.SpeedResult) -> None:
    for caution in result.cautions:
        st.warning(plain(caution), icon=":material/warning:")
    blocks.show(beside_prediction(result.summary))
    columns = st.columns(2)
    for index, figure in enumerate(result.figures()):
        columns[index % 2].plotly_chart(figure, key=f"measured-{index}")
    bullets(result.findings[1:])
    st.caption("Medians of the repeats, ± half their range.")
    st.dataframe(result.table, hide_index=True)
    with st.expander("Every load, with its percentiles"):
        st.dataframe(result.points.drop(columns=list(_HIDDEN_COLUMNS)), hide_index=True)


def _import_form() -> None:
    files = st.file_uploader(
        "What `vllm bench serve` or `vllm bench throughput` printed or saved, or the JSON of "
        "guidellm or aiperf",
        accept_multiple_files=True,
        disabled=read_only(),
        help=READ_ONLY_HELP if read_only() else None,
    )
    if not files or read_only():
        return
    read = []
    for file in files:
        with st.container(border=True), errors_shown(), uploads.fields_offered("encoding"):
            read.append(_labelled(file))
    answered = bool(read) and all(all(each.answers.values()) for each in read)
    if not st.button("Import", type="primary", disabled=not answered):
        return
    ids = []
    for each in read:
        with errors_shown():
            imported = benchmarks.import_benchmark(
                each.text, each.name, gpu_count=each.gpu_count, **each.answers
            )
            ids.append(imported.experiment_id)
            st.success(plain(f"{each.name}: {imported}"))
    if ids:
        asked.evidence(fresh=True)
        _choose(ids)


class _Labelled(NamedTuple):
    name: str
    text: str
    gpu_count: int | None
    answers: dict[str, str | None]


def _labelled(file: UploadedFile) -> _Labelled:
    """One file's own fields, for what it does not record."""
    st.text(file.name)
    asked, (left, right) = st.container(), st.columns(2)
    with right:
        encoding = uploads.encoding_field(file)
    content = decoded(file.getvalue(), file.name, lossy=True, encoding=encoding)
    for note in content.notes:
        st.warning(plain(note))
    choices = benchmarks.import_choices()
    answers = {
        key: asked.selectbox(
            uploads.LABELS[key],
            choices[key],
            index=None,
            key=f"import-{key}-{file.file_id}",
            accept_new_options=True,
            placeholder="The file does not record this",
        )
        for key in benchmarks.unrecorded(content.text, file.name)
    }
    count = left.number_input(
        "GPUs behind the server",
        1,
        benchmarks.MAX_GPUS,
        None,
        placeholder="as the file says, else one",
        key=f"import-gpus-{file.file_id}",
    )
    return _Labelled(file.name, content.text, count, answers)


def show_published() -> None:
    lead("Published: FP8 pays at long context and under load, and can lose at short context.")
    st.caption("Other people's measurements. Open one to see it beside our prediction.")
    for each in benchmarks.published_comparisons():
        with st.container(border=True):
            subject = f": {each.model} on {each.gpu}" if each.model else ""
            source = f"[{plain(each.source)}]({each.url})" if each.url else plain(each.source)
            st.markdown(
                f"**{plain(each.title)}**{plain(subject)}  \n{plain(each.claim)} ({source})"
            )
            if each.model:
                st.button("Open", key=each.title, on_click=_open, args=[each])


def _open(published: benchmarks.Published) -> None:
    state.change_setup(
        VllmFlags.from_mapping(published.flags),
        anew=True,
        **{key: getattr(published, key) for key in ("model", "gpu", "vllm_version")},
        input_len=published.input_len,
        output_len=published.output_len,
        concurrency=published.concurrency or 1,
        gpu_memory_gib=None,
        speed_view="Context" if published.break_even_tokens else "Concurrency",
    )
