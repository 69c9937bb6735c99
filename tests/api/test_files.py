import contextlib
import io
import json
import random
import zipfile

import pyarrow as pa
import pytest

from tests.performance.test_traffic import metrics
from tests.store.samples import import_demo
from workbench import InputError, store
from workbench.api.files import export_experiment, import_bytes, import_file
from workbench.api.inspection import traffic_in
from workbench.api.results import find_experiment, label_experiment
from workbench.api.snapshots import save_snapshots, stored_traffic
from workbench.cli import main
from workbench.core.options import naming
from workbench.store import archive, demo, schema
from workbench.store.reads import holding


def demo_tables():
    return archive.unpack(demo.FILE.read_bytes(), "demo")[1]


def changed(table, column, value):
    tables = demo_tables()
    rows = tables[table]
    place = rows.column_names.index(column)
    return archive.pack(tables | {table: rows.set_column(place, column, [[value] * len(rows)])})


def with_member(name, content=b""):
    file = io.BytesIO(demo.FILE.read_bytes())
    with zipfile.ZipFile(file, "a") as opened:
        opened.writestr(name, content)
    return file.getvalue()


def manifest_only(version):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        opened.writestr("kv-workbench.json", json.dumps({"schema_version": version}))
    return file.getvalue()


def test_an_experiment_moves_whole_and_only_once(tmp_path, monkeypatch, capsys):
    def everything():
        with holding(experiment_id) as connection:
            return archive.collect(connection, experiment_id)

    experiment_id = import_demo()
    label_experiment(experiment_id, "서버", ["h100"], "A note")
    before, file = everything(), export_experiment("latest", tmp_path / "moved.bin")
    assert not import_file(file)["stored"]
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "laptop"))
    for stored in (True, False):
        assert main(["import", str(file), "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert (printed["kind"], printed["stored"]) == ("experiment", stored)
    assert everything() == before
    assert find_experiment(experiment_id)["tags"] == ["h100"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: demo.FILE.read_bytes()[:-200], "damaged or incomplete"),
        (lambda: with_member("../outside.parquet"), "not one of its tables"),
        (lambda: with_member("saved_queries.parquet"), "not one of its tables"),
        (lambda: with_member("labels.parquet", b"junk"), "damaged or incomplete"),
        (lambda: manifest_only(99), "newer KV Workbench"),
        (lambda: manifest_only(1), "exactly one experiment"),
        (lambda: changed("outputs", "experiment_id", "another"), "exactly one experiment"),
        (lambda: changed("runs", "origin", "<b>"), "origin '<b>' is not known"),
        (lambda: changed("runs", "variant", "x"), "Variant 'x'"),
        (lambda: changed("tokens", "position", "x"), "tokens.position cannot hold"),
        (lambda: changed("prompts", "prompt_index", 999), "rows do not agree"),
        (lambda: b"Just some words.", "is not an exported experiment"),
    ],
)
def test_a_bad_file_is_refused_and_writes_nothing(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        import_bytes(make(), "bad.kvwb")
    assert store.read("experiments").empty
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


STATISTICS = (
    "INFO 03-01 10:00:00 [loggers.py:123] Engine 000: Avg prompt throughput: 80.0 tokens/s, "
    "Avg generation throughput: 9.0 tokens/s, Running: 6 reqs, Waiting: 0 reqs, "
    "GPU KV cache usage: 9.1%, Prefix cache hit rate: 12.0%\n"
)
INSPECT = ("kv-workbench inspect FILE", "workbench.inspect", "Inspect page")


@pytest.mark.parametrize(
    ("content", "ways"),
    [
        (metrics(), INSPECT),
        (STATISTICS, INSPECT),
        ("vllm serve Qwen/Qwen3-8B\n", ("--from FILE", "workbench.read_deployment", "Memory page")),
    ],
    ids=["metrics", "statistics", "deployment"],
)
def test_a_file_that_is_read_elsewhere_is_sent_there(content, ways, tmp_path, capsys):
    shell, python, page = ways
    (path := tmp_path / "saved.txt").write_text(content)
    assert main(["import", str(path)]) == 2
    assert shell in capsys.readouterr().err
    with pytest.raises(InputError, match=python):
        import_file(path)
    with pytest.raises(InputError, match=page), naming(lambda field: f"the field {field}"):
        import_bytes(content.encode(), "saved.txt")


def test_an_inspection_moves_whole(tmp_path, monkeypatch):
    inspection_id = save_snapshots("dump.txt", traffic_in(metrics(), "dump.txt"))
    before, file = stored_traffic(inspection_id), export_experiment(inspection_id, tmp_path / "x")
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "laptop"))
    assert [import_file(file)["stored"] for _ in range(2)] == [True, False]
    assert stored_traffic(inspection_id) == before
    with pytest.raises(InputError, match="no experiment, chat or inspection"):
        export_experiment("other")


def test_an_id_cannot_be_a_path():
    tables = {
        name: rows.set_column(
            rows.column_names.index("experiment_id"), "experiment_id", pa.repeat("../x", len(rows))
        )
        for name, rows in demo_tables().items()
    }
    with pytest.raises(InputError, match="is not an id"):
        import_bytes(archive.pack(tables), "bad.kvwb")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_UNPACKED_BYTES", "MAX_ROWS"])
def test_limits(limit, monkeypatch):
    monkeypatch.setattr(archive, limit, 100)
    with pytest.raises(InputError, match="GiB"):
        import_bytes(demo.FILE.read_bytes(), "big.kvwb")


def test_damage_anywhere_is_noticed_or_harmless():
    whole, places = demo.FILE.read_bytes(), random.Random(0)
    tables = demo_tables()
    for _ in range(15):
        data = bytearray(whole)
        data[places.choice([places.randrange(len(data)), -places.randrange(1, 500)])] ^= 0xFF
        with contextlib.suppress(InputError):
            assert archive.unpack(bytes(data), "x")[1] == tables
    assert tables.keys() <= set(schema.owned_tables())
