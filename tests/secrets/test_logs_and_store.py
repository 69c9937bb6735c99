"""No secret of a log or a request is stored, and none that was stored earlier is shown."""

import io
import json
import zipfile
from datetime import UTC, datetime

import duckdb
import pyarrow.parquet as pq
import pytest

import workbench
from tests.secrets.planted import LOG, MODEL, TRANSFER, leaked, planted
from tests.store.samples import tables
from workbench import store
from workbench.api.files import export_bytes
from workbench.api.quality_request import rerun_spec
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.shown_log import LogFilter, shown_log
from workbench.jobs.worker import _FilteredErrors
from workbench.memory.logs.startup_log import read_log
from workbench.store import database, shown

HELLO = {"role": "user", "content": "Hello"}
COPIES = {
    "plain": str,
    "from Docker": lambda log: "\n".join(json.dumps({"log": line}) for line in log.split("\n")),
    "cut by a terminal": lambda log: "\n".join(
        line[start : start + 100] for line in log.split("\n") for start in range(0, len(line), 100)
    ),
}


def test_a_log_keeps_its_lines_less_the_secrets():
    for seed in range(30):
        log, marks = planted(LOG, seed)
        kept = shown_log(log)
        assert not leaked(marks, kept)
        assert kept.count("\n") == log.count("\n") and shown_log(kept) == kept
        assert "'max_model_len': 16384" in kept and "'tool_call_parser': 'hermes'" in kept
        assert "redis://[hidden]@cache/0?[hidden]" in kept and "Namespace(port=8000," in kept


def test_a_log_that_is_cut_anywhere_shows_no_secret():
    log, marks = planted(LOG, 0)
    # A URL that is cut before its @ cannot be told from a host and a port.
    arguments = log[: log.index("ERROR")]
    for end in range(log.index("INFO"), len(arguments), 3):
        assert not leaked([mark[:7] for mark in marks], shown_log(arguments[:end]))


@pytest.mark.parametrize(
    "line",
    [
        "Lower --max-model-len to 8192 or less, or use --enforce-eager and try again.",
        "Start it with `vllm serve a/b --port 8000` and name the card with --gpu NAME.",
        "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or CUDA_LAUNCH_BLOCKING=1.",
        "See https://docs.example/notes/cuda.html#environment-variables",
    ],
)
def test_advice_is_left_as_it_is(line):
    assert shown_log(line) == line


def test_a_value_is_hidden_where_a_later_line_repeats_it():
    lines = LogFilter()
    lines.shown("vllm serve a/b --a-plugins-flag made-up-1\n")
    assert lines.shown("ValueError: made-up-1 is wrong") == "ValueError: [hidden] is wrong"


@pytest.mark.parametrize("copy", COPIES)
def test_an_imported_log_leaves_no_secret(copy, tmp_path, home, capsys):
    log, marks = planted(LOG, 1)
    (file := tmp_path / "server.log").write_text(COPIES[copy](log))
    assert main(["import", str(file), "--gpu", "H100"]) == 0
    assert main(["import", str(file), "--gpu", "H100", "--json"]) == 0
    with database.reading() as connection:
        stored = connection.sql("FROM startups").fetchall()
    assert MODEL in str(stored) and "no answer from redis" in str(stored)
    assert not leaked(marks, *capsys.readouterr(), stored, read_log(file.read_text()))


def rows_with_secrets():
    log, marks = planted(LOG, 2)
    both, more = planted(f"{TRANSFER}\n§", 3)
    transfer, key = both.split("\n")
    flags = {
        "unplanned_args": f"--kv-transfer-config '{transfer}'",
        "hf_overrides": f'{{"a": "{key}"}}',
    }
    request = {"flags": flags, "extra_args": ["--seed", "1", "--a-plugins-flag", key]}
    rows = tables("old", spec_json=json.dumps(request))
    rows["runs"][0] |= {
        "log": log,
        "command": f"vllm serve a/b --a-plugins-flag {key}",
        "warnings": [f"No answer from http://me:{key}@a"],
        "speculation": json.dumps({"method": "ngram", "token": key}),
    }
    startup = {"startup_id": "startup-1", "created_at": datetime.now(UTC), "origin": "imported"}
    startup |= {"flags_json": json.dumps(flags), "failure": log.strip().rpartition("\n")[2]}
    return rows, {"startups": [startup]}, marks + more


def raw_rows():
    with duckdb.connect(database.path(), read_only=True) as connection:
        return [connection.sql(f"FROM {t}").fetchall() for t in ("experiments", "runs", "startups")]


def test_a_run_is_stored_without_its_secrets():
    experiment, startup, marks = rows_with_secrets()
    store.save("old", experiment)
    store.save("startup-1", startup)
    assert not leaked(marks, raw_rows())
    assert '"--seed", "1", "--a-plugins-flag", "[hidden]"' in str(raw_rows())


def test_a_placeholder_is_never_launched():
    request = {"model": MODEL, "engine": "vllm", "prompts": [{"messages": [HELLO]}]}
    request["flags"] = {"hf_overrides": '{"licence": "made-up"}'}
    store.save("old", tables("old", spec_json=json.dumps(request)))
    with pytest.raises(InputError, match="a value that was not kept"):
        rerun_spec("old")


@pytest.fixture
def marks_of_old_rows(monkeypatch):
    experiment, startup, marks = rows_with_secrets()
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(shown, "table", lambda rows: rows)
        store.save("old", experiment)
        store.save("startup-1", startup)
    return marks


def test_earlier_rows_stay_whole_and_are_filtered_on_their_way_out(marks_of_old_rows):
    every = "FROM experiments, runs, startups"
    with zipfile.ZipFile(io.BytesIO(export_bytes("old"))) as file, workbench.connect() as notebook:
        outputs = [
            [pq.read_table(file.open(f"{t}.parquet")).to_pylist() for t in ("experiments", "runs")],
            [store.read(name).to_dict() for name in ("experiments", "runs", "startups")],
            notebook.sql(every).fetchall(),
            workbench.sql(f"WITH t AS ({every}) SELECT *, reverse(log) FROM t, range(1)").to_dict(),
        ]
    assert all("Model loading took" in str(each) for each in outputs)
    backwards = [mark[::-1] for mark in marks_of_old_rows]
    assert not leaked(marks_of_old_rows + backwards, *outputs, workbench.list_startups().to_dict())
    assert leaked(marks_of_old_rows, raw_rows()) == marks_of_old_rows


def test_a_report_of_earlier_rows_holds_no_secret(monkeypatch):
    [secrets, _, marks] = rows_with_secrets()
    names = ("experiments", "runs", "prompts", "outputs", "tokens", "vocabulary")
    rows = {name: store.read(name, experiment_id="demo") for name in names}
    rows = {name: frame.assign(experiment_id="old") for name, frame in rows.items()}
    rows["experiments"]["spec_json"] = secrets["experiments"][0]["spec_json"]
    for column in ("log", "command", "warnings", "speculation"):
        rows["runs"][column] = [secrets["runs"][0][column]] * len(rows["runs"])
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(shown, "table", lambda rows: rows)
        store.save("old", rows)
    made = workbench.report("old", gpu="H100")
    assert "[hidden]" in made.html()
    assert not leaked(marks, made.markdown(), made.html())


@pytest.mark.parametrize(
    "query",
    [
        "SELECT log FROM results.runs",
        "FROM query_table('results.main.' || 'runs')",
        "DROP VIEW runs; SELECT log FROM runs",
    ],
)
@pytest.mark.slow
def test_a_query_cannot_reach_behind_the_filter(query, marks_of_old_rows):
    with pytest.raises(InputError, match="names its tables plainly"):
        workbench.sql(query)


def test_a_jobs_log_holds_no_secret_however_it_is_written(capsys):
    log, marks = planted(LOG.replace("\\\n", ""), 4)
    errors = _FilteredErrors()
    for start in range(0, len(log), 37):
        errors.write(log[start : start + 37])
    written = capsys.readouterr().err
    assert written.count("\n") == log.count("\n") and not leaked(marks, written)


def test_a_new_home_is_its_owners_alone(home):
    store.save("new", tables("new"))
    assert home.stat().st_mode & 0o777 == 0o700
