"""A pass on vLLM that was stored before decoding was checked."""

import json
import zipfile

import duckdb
import pyarrow.parquet as pq
import pytest

import workbench
from tests.engines.toy_server import Toy, compare
from workbench.store import archive, database, schema
from workbench.store.verdicts import stored_verdicts


def as_database(tables, home):
    with duckdb.connect(database.path()) as connection:
        schema.migrate(connection, 0, 2)
        for name, rows in tables.items():
            connection.from_arrow(rows).insert_into(name)


def as_file(tables, home):
    with zipfile.ZipFile(home / "old.kvwb", "w") as file:
        file.writestr("kv-workbench.json", json.dumps({"schema_version": 2}))
        for name, rows in tables.items():
            with file.open(f"{name}.parquet", "w") as member:
                pq.write_table(rows, member)
    workbench.import_file(home / "old.kvwb")


@pytest.mark.parametrize("keep", [as_database, as_file])
def test_it_opens_says_what_it_lacks_and_passes_no_more(keep, tmp_path, monkeypatch):
    today = compare(Toy(), Toy())
    assert today.passes(fail_unless_within_margin=True)
    with workbench.connect() as connection:
        rows = archive.collect(connection, "toy")
    earlier = {
        n: rows[n].select(schema.layouts(2)[n].names) for n in schema.owned_tables(version=2)
    }
    (home := tmp_path / "earlier").mkdir()
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(home))
    keep(earlier, home)

    opened = workbench.experiment("toy")
    row = opened.summary().iloc[1]
    assert row["mean_kl"] == today.summary().iloc[1]["mean_kl"] and row["decoded_kl"] is None
    assert "stored before decoding was checked" in row["reason"]
    assert opened.run_rows[1]["verdict"] == "within_margin"
    assert opened.passes() and not opened.passes(fail_unless_within_margin=True)
    assert workbench.list_experiments()["verdict"].tolist() == ["inconclusive"]
    assert [each["replay_only"] for each in stored_verdicts()] == [True]
