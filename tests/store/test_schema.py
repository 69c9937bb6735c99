import re
import shutil
import zipfile

import duckdb
import pytest

from tests.store.samples import save, token_counts
from tests.support import ROOT
from workbench import store
from workbench.api.files import import_file
from workbench.api.quality import experiment
from workbench.api.queries import connect, saved_queries
from workbench.api.results import delete_experiment, list_experiments
from workbench.store import database, reference, schema

OLD_STORES = sorted((ROOT / "tests/fixtures/stores").glob("v*.zip"))


def test_the_reference_is_current():
    assert (ROOT / "docs/schema.md").read_text("utf-8") == reference.markdown() + "\n"


def test_every_table_is_explained_and_every_measure_names_its_unit():
    unit = r"_(nats|ms|s|gib|bytes|tokens|share|requests)$"
    pure_numbers = {
        "top1_agreement",
        "needle_depth",
        "peak_cache_use",
        "largest_magnitude",
        "scale",
    }
    pure_numbers |= {"gpu_memory_utilization", "max_concurrency", "predicted_max_concurrency"}
    pure_numbers |= {"format_correlation", "behaviour_correlation", "cache_use", "capabilities"}
    pure_numbers |= {"baseline_score", "score"}  # named as in the JSON's `published`
    for table in reference.tables().values():
        assert table.note
        measures = {name for name, kind, _ in table.columns if re.match("DOUBLE|FLOAT", kind)}
        assert [name for name in measures - pure_numbers if not re.search(unit, name)] == []


def test_each_schema_version_has_a_kept_store():
    assert len(OLD_STORES) == schema.VERSION


@pytest.mark.parametrize("kept", OLD_STORES, ids=lambda path: path.stem)
def test_a_kept_store_opens_with_its_pending_write_and_its_export(kept, home):
    zipfile.ZipFile(kept).extractall(home)
    [row] = list_experiments(kind="quality").to_dict("records")
    assert (row["name"], list(row["tags"])) == ("한글 name", ["kept"])
    assert saved_queries() == {"pending": "FROM runs"}
    summary = experiment(row["experiment_id"]).summary()
    assert summary["name"].tolist() == ["bf16/bf16", "bf16/fp8"]
    # This fails if a released schema file is edited in place of adding a version.
    for table, layout in schema.layouts().items():
        assert list(store.read(table).columns) == layout.names
    delete_experiment(row["experiment_id"])
    assert import_file(home / "export.kvwb")["stored"]
    assert experiment(row["experiment_id"]).summary().equals(summary)


@pytest.mark.parametrize("kept", OLD_STORES[:-1], ids=lambda path: path.stem)
def test_every_cell_of_an_earlier_store_and_of_its_export_is_kept(kept, home):
    zipfile.ZipFile(kept).extractall(home)
    with duckdb.connect(database.path(), read_only=True) as connection:
        tables = schema.owned_tables(version=int(kept.stem[1:]))
        before = {name: connection.table(name).to_arrow_table() for name in tables}
    [experiment_id] = before["experiments"]["experiment_id"].to_pylist()

    def assert_whole():
        with connect() as connection:
            for name, rows in before.items():
                now = connection.sql(f"FROM {name}").to_arrow_table().select(rows.column_names)
                assert sorted(map(str, now.to_pylist())) == sorted(map(str, rows.to_pylist()))

    assert len(before["tokens"])
    assert_whole()
    delete_experiment(experiment_id)
    import_file(home / "export.kvwb")
    assert_whole()


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    def release(script):
        shutil.copytree(schema.FOLDER, tmp_path / "schema")
        (tmp_path / f"schema/v{schema.VERSION + 1}").mkdir()
        (tmp_path / f"schema/v{schema.VERSION + 1}/change.sql").write_text(script)
        monkeypatch.setattr(schema, "FOLDER", tmp_path / "schema")
        monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
        schema.layouts.cache_clear()

    yield release
    schema.layouts.cache_clear()


def test_a_migration_carries_stored_and_pending_rows(next_release):
    save("stored")
    with connect():
        save("pending")
    next_release("ALTER TABLE tokens RENAME COLUMN text TO piece;")
    assert store.read("tokens")["piece"].tolist() == ["a"] * 6


def test_a_migration_that_fails_changes_nothing(next_release, monkeypatch):
    save("a")
    version = schema.VERSION
    next_release("DROP TABLE tokens; SELECT error('stop');")
    with pytest.raises(Exception, match="stop"):
        token_counts()
    with duckdb.connect(database.path(), read_only=True) as connection:
        found = connection.execute(
            "SELECT version, count(*) FROM schema_version, tokens GROUP BY 1"
        )
        assert found.fetchall() == [(version, 3)]
