"""The SQL box: saved queries, the schema, the result, its chart and its downloads."""

import pandas as pd
import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from workbench.api import queries
from workbench.api.queries import Answer
from workbench.ui.common import choices, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.text import errors_shown, plain
from workbench.views import quick_chart, spreadsheet

_SOURCES = {"own": "Our results", "demo": "The demo"}
# Servers refuse much longer URLs.
_MOST_URL_CHARACTERS = 2000


def show_sql(has_own_results: bool) -> None:
    own = queries.saved_queries()
    named = own | queries.shipped_queries()
    with st.sidebar:
        _schema_browser()
    left, right = st.columns([3, 1])
    with left:
        name = _pick_query(named, own)
    with right:
        sources = _SOURCES if has_own_results else dict(reversed(_SOURCES.items()))
        demo = choices.select("On", "source", sources) == "demo"
    went_back = (run := get_script_run_ctx()) and run.is_history_navigation
    if went_back or "sql-text" not in st.session_state:
        st.session_state["sql-text"] = state.get("sql", named[name])
    # In a form, the server would not know the text on screen until that form's own button.
    query = st.text_area(
        "Query",
        key="sql-text",
        height=170,
        help="DuckDB SQL. It runs on Ctrl+Enter, and when you leave the box.",
        persist_state="session",
    )
    in_url = query != named[name] and len(query) <= _MOST_URL_CHARACTERS
    state.put(sql=query if in_url else None)
    with (buttons := st.container(horizontal=True, vertical_alignment="center")):
        pressed = st.button("Run query", type="primary", icon=":material/play_arrow:")
        _saving(query, name, own)
    with errors_shown():
        answer = _answer(query, demo, pressed)
        with buttons:
            _downloads(answer)
        _show_answer(answer)


def _pick_query(named: dict[str, str], own: dict[str, str]) -> str:
    name: str = (
        state.get("saved") if state.get("saved") in named else next(iter(queries.shipped_queries()))
    )

    def change() -> None:
        state.put(saved=st.session_state["sql-saved"], sql=None)
        st.session_state["sql-text"] = named[st.session_state["sql-saved"]]

    st.session_state["sql-saved"] = name
    titles = {each: f"★ {each}" if each in own else each for each in named}
    st.selectbox(
        "Saved query", titles, format_func=titles.__getitem__, key="sql-saved", on_change=change
    )
    return name


def _answer(query: str, demo: bool, afresh: bool) -> Answer:
    """Kept, so that a change to the chart does not run the query again."""
    asked, kept = st.session_state.get("sql-answer", (None, None))
    if afresh or asked != (query, demo) or "sql-shown" not in st.session_state:
        with st.spinner("Running the query"):
            kept = queries.answer(query, demo=demo)
        st.session_state["sql-answer"] = (query, demo), kept
    answer: Answer = kept
    return answer


def _show_answer(answer: Answer) -> None:
    if answer.truncated:
        st.warning(f"{answer.truncation_note} For more, use `kv-workbench sql --max-rows`.")
    frame = answer.frame
    # Streamlit drops a widget's key when its page is left, which tells `_answer` to start afresh.
    charted = st.toggle("Chart", key="sql-shown")
    if charted:
        _chart(frame)
    st.dataframe(frame, hide_index=True, placeholder="NULL")


def _chart(frame: pd.DataFrame) -> None:
    numbers, columns = quick_chart.number_columns(frame), list(frame.columns)
    if not numbers or frame.empty:
        st.info("A chart needs at least one row, and a column of numbers.")
        return
    with st.container(horizontal=True):
        x = st.selectbox("Across", columns)
        y = st.selectbox("Up", sorted(numbers, key=lambda column: column == x))
        by_variant = columns.index("variant") if "variant" in columns else None
        series = st.selectbox("Colour", columns, by_variant, placeholder="One colour")
        kind = st.selectbox("As", quick_chart.KINDS)
    st.plotly_chart(quick_chart.quick_chart(frame, x, y, series, kind))
    if len(frame) > quick_chart.MOST_ROWS:
        st.caption(f"The chart shows the first {quick_chart.MOST_ROWS:,} rows.")


def _downloads(answer: Answer) -> None:
    st.markdown(f"**{len(answer.table):,} row{'' if len(answer.table) == 1 else 's'}**")
    files = {
        "CSV": lambda: spreadsheet.to_csv(answer.table),
        "Parquet": lambda: spreadsheet.to_parquet(answer.table),
    }
    for form, make in files.items():
        name = f"query.{form.lower()}"
        st.download_button(form, make, name, icon=":material/download:", on_click="ignore")


def _saving(query: str, name: str, own: dict[str, str]) -> None:
    locked = READ_ONLY_HELP if read_only() else None
    if st.button("Save query", disabled=bool(locked), help=locked) and not locked:
        _save(query, name if name in own else "")
    if name in own and not locked and st.button("Remove query", key=f"remove-{name}"):
        _remove(name, own[name])


@st.dialog("Save this query")
def _save(query: str, open_name: str) -> None:
    st.code(query, language="sql", wrap_lines=True)
    with errors_shown(), st.form("save-query", border=False):
        name = st.text_input("Query name", open_name).strip()
        pressed = st.form_submit_button("Save", type="primary")
        if pressed and name != open_name and name in queries.saved_queries():
            st.warning(plain(f"Another query is named {name}. To replace it, open it first."))
        elif pressed:
            queries.save_query(name, query)
            state.put(saved=name, sql=None)
            st.rerun()


@st.dialog("Remove this saved query?")
def _remove(name: str, query: str) -> None:
    st.text(name)
    st.code(query, language="sql", wrap_lines=True)
    with errors_shown(), st.container(horizontal=True):
        if st.button("Remove for good", type="primary"):
            queries.remove_query(name)
            state.put(saved=None)
            st.rerun()
        if st.button("Keep it"):
            st.rerun()


def _schema_browser() -> None:
    tables = queries.table_reference()
    published = queries.published_tables()
    name = st.selectbox("Table", [*tables, *published])
    if name in published:
        st.caption("Figures that other people measured, with their sources.")
        st.markdown("  \n".join(f"`{column}`" for column in published[name].column_names))
        return
    st.caption(plain(tables[name].note))
    lines = (
        f"`{column}` :gray[:small[{plain(kind.split()[0].lower() + (note and f': {note}'))}]]"
        for column, kind, note in tables[name].columns
    )
    st.markdown("  \n".join(lines))
