"""The Speed page's views of stored results and of published ones, and the import form."""

import streamlit as st

from workbench.api import benchmarks, measurements
from workbench.core.flags import VllmFlags
from workbench.core.text import decode
from workbench.ui.common import speed_inputs, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.blocks import bullets, lead
from workbench.ui.common.text import errors_shown, plain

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
_QUESTIONS = {"model": "Model", "gpu": "GPU that it ran on", "variant": "Weights/cache dtypes"}


def follow_link() -> None:
    """A link that names an experiment opens it, without those that were last chosen beside it."""
    if "speed_experiment" in st.query_params:
        if "also" not in st.query_params:
            state.put(also=None)
        if "speed_view" not in st.query_params:
            state.put(speed_view="Measurements")
            speed_inputs.stored_points(fresh=True)
    # Both go into the URL together, so that only a link has one without the other.
    _wanted()


def show_measurements() -> None:
    answer, chooser, results = st.container(), st.container(), st.container()
    with (
        st.expander("Import a benchmark result", expanded=not speed_inputs.stored_points()),
        errors_shown(),
    ):
        _import_form()
    points = speed_inputs.stored_points()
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
    columns = st.columns(2)
    for index, figure in enumerate(result.figures()):
        columns[index % 2].plotly_chart(figure, key=f"measured-{index}")
    bullets(result.findings[1:])
    st.caption("Medians of the repeats, ± half their range.")
    st.dataframe(result.table, hide_index=True)
    with st.expander("Every load, with its percentiles"):
        st.dataframe(result.points.drop(columns=list(_HIDDEN_COLUMNS)), hide_index=True)


def _import_form() -> None:
    upload = st.file_uploader(
        "The JSON of `vllm bench serve --save-result`, or of guidellm",
        disabled=read_only(),
        help=READ_ONLY_HELP if read_only() else None,
    )
    if upload is None or read_only():
        return
    text = decode(upload.getvalue(), upload.name)
    choices = benchmarks.import_choices()
    answers = {
        key: st.selectbox(
            _QUESTIONS[key],
            choices[key],
            index=None,
            key=f"import-{key}-{upload.file_id}",
            accept_new_options=True,
            placeholder="The file does not record this",
        )
        for key in benchmarks.unrecorded(text, upload.name)
    }
    count = st.number_input(
        "GPUs behind the server",
        1,
        benchmarks.MAX_GPUS,
        None,
        placeholder="as the file says, else one",
        key=f"import-gpus-{upload.file_id}",
    )
    if st.button("Import", type="primary", disabled=not all(answers.values())):
        imported = benchmarks.import_benchmark(text, upload.name, gpu_count=count, **answers)
        speed_inputs.stored_points(fresh=True)
        _choose([imported.experiment_id])
        st.success(plain(str(imported)))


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
    state.put_flags(VllmFlags.from_mapping(published.flags))
    state.put(
        **{key: getattr(published, key) for key in ("model", "gpu", "vllm_version")},
        input_len=published.input_len,
        output_len=published.output_len,
        concurrency=published.concurrency or 1,
        gpu_memory_gib=None,
        weights_gib=None,
        speed_view="Context" if published.break_even_tokens else "Concurrency",
    )
