import json
import time

import pytest

from tests.store.samples import save, token_counts
from workbench import InputError
from workbench.api.queries import answer, connect, sql
from workbench.cli import main

slow = pytest.mark.slow


def test_the_command_sees_stored_and_pending_rows(capsys):
    save("stored", name="\x1b[2J한글")
    with connect():
        save("pending", tokens=4)
        query = "SELECT max(name) AS a, sum(position) AS a, 'nan'::FLOAT AS b, 1.5 AS c"
        assert (
            main(["sql", f"{query} FROM tokens JOIN experiments USING (experiment_id)", "--json"])
            == 0
        )
    assert json.loads(capsys.readouterr().out) == [
        {"a": "\x1b[2J한글", "a_": 9, "b": None, "c": 1.5}
    ]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM tokens",
        pytest.param("COPY tokens TO '{folder}/copy.csv'", marks=slow),
        pytest.param("FROM read_text('{folder}/private.txt')", marks=slow),
        pytest.param("WITH gone AS (DELETE FROM tokens RETURNING *) FROM gone", marks=slow),
        pytest.param("SELECT 1; DROP TABLE tokens; SELECT 1", marks=slow),
        pytest.param("SET enable_external_access = true; FROM glob('{folder}/*')", marks=slow),
        pytest.param("ATTACH '{folder}/other.duckdb' (READ_WRITE); SELECT 1", marks=slow),
        pytest.param("EXPORT DATABASE '{folder}/dump'", marks=slow),
        pytest.param("FROM '{folder}/private.txt'", marks=slow),
    ],
)
def test_a_query_cannot_change_the_store_or_reach_a_file(query, tmp_path):
    save("a")
    (tmp_path / "private.txt").write_text("private")
    with pytest.raises(InputError, match=r"cannot change them or reach other files|does not exist"):
        sql(query.format(folder=tmp_path))
    assert token_counts() == {"a": 3}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "private.txt"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sleep_ms(600000)",
        pytest.param("SELECT sum(hash(i)) FROM range(10000000000000) t(i)", marks=slow),
    ],
)
def test_the_time_limit(query):
    started = time.monotonic()
    with pytest.raises(InputError, match=r"time limit of 0\.2 s"):
        sql(query, timeout_s=0.2)
    assert time.monotonic() - started < 100


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT length(repeat('x', 3000000000))", "memory limit"),
        pytest.param("SELECT len(range(1000000000))", "memory limit", marks=slow),
        pytest.param("SELECT repeat('x', 50000) || i FROM range(9000) t(i)", "128 MiB", marks=slow),
    ],
)
def test_the_memory_limit(query, message):
    with pytest.raises(InputError, match=message):
        sql(query, timeout_s=60)


def test_nothing_else_shares_the_results_channel(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(1, b'noise at start-up')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert sql("SELECT 7 AS seven")["seven"].tolist() == [7]


@slow
def test_a_query_slow_enough_for_a_progress_bar_gives_its_rows_or_its_error():
    assert sql("SELECT sleep_ms(3000), 7 AS seven", timeout_s=60)["seven"].tolist() == [7]
    with pytest.raises(InputError, match=r"^Invalid Input Error: late"):
        sql("SELECT sleep_ms(3000); SELECT error('late')", timeout_s=60)


@slow
def test_the_row_limit_is_announced():
    with pytest.warns(UserWarning, match="first 3 rows"):
        assert sql("FROM range(1000000000000)", max_rows=3)["range"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ([" "], "empty"),
        (["x" * 100_001], "100,000"),
        (["x", 0], "row limit"),
        (["x", 1, -1], "time"),
    ],
)
def test_a_request_out_of_bounds(request_, message):
    with pytest.raises(InputError, match=message):
        answer(*request_)
