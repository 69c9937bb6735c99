import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.store.samples import import_demo, save, tables
from workbench import InputError, store
from workbench.api import queries, results
from workbench.cli import main
from workbench.core.rows import records
from workbench.store import reads, schema
from workbench.views.quick_chart import quick_chart
from workbench.views.spreadsheet import to_csv, to_parquet


def ids(**filters):
    return results.list_experiments(**filters)["experiment_id"].tolist()


def test_the_demo_is_offered_but_kept_apart():
    assert ids() == ids(search="x", tags=["y"]) == []
    [demo] = records(results.list_experiments(include_demo=True))
    assert (demo["experiment_id"], demo["origin"], demo["is_demo"]) == ("demo", "emulated", True)
    assert store.read("runs").empty
    assert store.read("runs", experiment_id="demo")["run_id"].tolist()[:2] == ["demo-0", "demo-1"]
    with pytest.raises(InputError, match="cannot be changed"):
        results.delete_experiment("demo")


def test_labels_and_filters():
    save("a", name="At launch")
    save("b", model="other")
    results.label_experiment("a", tags=[" 야간 ", "ci", "ci", ""])
    results.label_experiment("a", note="Before the Upgrade")
    row = results.find_experiment("a")
    assert (row["name"], row["tags"], row["note"]) == (
        "At launch",
        ["야간", "ci"],
        "Before the Upgrade",
    )
    assert ids() == ["b", "a"]
    assert ids(search="upgrade launch") == ids(tags=["야간"]) == ids(model="m") == ["a"]
    with pytest.raises(InputError, match="10,000 characters"):
        results.label_experiment("a", note="x" * 10_001)


def test_the_listed_verdict_is_the_worst_but_the_control():
    rows = tables("a")
    verdicts = ["degraded", "within_margin", "inconclusive", None]
    rows["runs"] = [rows["runs"][0] | {"position": n, "verdict": v} for n, v in enumerate(verdicts)]
    store.save("a", rows)
    assert results.find_experiment("latest")["verdict"] == "inconclusive"


def test_deleting_takes_confirmation_and_then_every_row(capsys):
    experiment_id = import_demo()
    assert main(["label", "latest", "--tag", "old"]) == 0
    assert main(["delete", experiment_id]) == 2
    capsys.readouterr()
    assert main(["results", "--tag", "old", "--json"]) == 0
    assert [row["experiment_id"] for row in json.loads(capsys.readouterr().out)] == [experiment_id]
    assert main(["delete", experiment_id, "--yes"]) == 0
    assert [table for table in schema.owned_tables() if len(store.read(table))] == []


def test_every_shipped_query_answers_on_the_demo():
    shipped = queries.shipped_queries()
    with reads.snapshot(queries.published_tables(), of_demo=True)[0] as connection:
        answers = {name: connection.execute(query).df() for name, query in shipped.items()}
    assert len(shipped) >= 12
    assert all("origin" in frame for frame in answers.values())
    # The demo has no timings, and need not have a degraded variant or a spoilt answer.
    assert sum(frame.empty for frame in answers.values()) <= 3
    worst = store.read("tokens", experiment_id="demo")["kl_nats"].max()
    assert answers["The worst tokens"]["kl_nats"][0] == worst


def test_saved_queries_can_be_replaced_and_removed():
    for name, query in [("a", "SELECT 1"), ("b", "SELECT 2"), ("a", "SELECT 3")]:
        queries.save_query(name, query)
    queries.remove_query("b")
    assert queries.saved_queries() == {"a": "SELECT 3"}


def test_a_spreadsheet_gets_no_formula_and_parquet_is_exact():
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "＝1"]
    table = pa.table({"=name": [*formulas, "a;=1", "한글"], "number": [-1.5] * 9})
    text = to_csv(table).decode("utf-8-sig")
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["'=name", "number"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{f}" for f in formulas), "a;=1", "한글"]]
    assert '"a;=1"' in text
    assert pq.read_table(io.BytesIO(to_parquet(table))) == table


def test_a_quick_chart_keeps_tokens_as_text_and_origins_apart():
    rows = {
        "token": ["<s>", "12"],
        "kl": [1, 2],
        "variant": ["a", "a"],
        "origin": ["measured", "emulated"],
    }
    chart = quick_chart(pa.table(rows).to_pandas(), "token", "kl", "variant", "Bars")
    assert [(t.name, *t.x) for t in chart.data] == [
        ("a (measured)", "&lt;s&gt;"),
        ("a (emulated)", "12"),
    ]
    assert chart.layout.xaxis.type == "category"
