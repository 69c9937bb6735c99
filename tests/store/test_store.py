import uuid
from contextlib import nullcontext
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.store.samples import save, tables, token_counts
from workbench import InputError, store
from workbench.api.queries import connect
from workbench.core.rows import records
from workbench.store import archive, spool
from workbench.store.reads import holding

one_store = settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
floats = st.floats(width=32, allow_nan=False)
token = st.fixed_dictionaries(
    {
        "text": st.text(),
        "token_id": st.integers(0, 2**31 - 1),
        "kl_nats": st.none() | floats,
        "flipped": st.none() | st.booleans(),
        "top_logprobs_nats": st.none() | st.lists(floats, max_size=3),
    }
)


@pytest.fixture(params=["in the file", "in the spool"])
def either_place(request):
    """An open reader keeps every write in the spool."""
    with connect() if request.param == "in the spool" else nullcontext():
        yield


@one_store
@given(st.lists(token, min_size=1, max_size=5), st.booleans())
def test_rows_come_back_as_they_were_saved_and_survive_an_export(either_place, rows, as_frame):
    key = uuid.uuid4().hex
    given_tables = tables(key, len(rows))
    tokens = [old | new for old, new in zip(given_tables["tokens"], rows, strict=True)]
    assert store.save(key, given_tables | {"tokens": pd.DataFrame(tokens) if as_frame else tokens})
    assert records(store.read("tokens", list(rows[0]), experiment_id=key)) == rows
    with holding(key) as connection:
        packed = archive.pack(archive.collect(connection, key))
    assert archive.unpack(packed, "x")[1]["tokens"].select(list(rows[0])).to_pylist() == rows


def test_a_key_is_saved_once_until_its_experiment_is_deleted(either_place):
    assert [save("a"), save("a", tokens=9), save("b")] == [True, False, True]
    assert token_counts() == {"a": 3, "b": 3}
    store.delete("a")
    assert token_counts() == {"b": 3}
    assert save("a", tokens=5)
    assert token_counts() == {"a": 5, "b": 3}


def test_the_spool_is_taken_in_order_once_the_reader_leaves():
    save("a")
    with connect() as snapshot:
        store.delete("a")
        save("a", tokens=5)
        save("b")
        store.delete("b")
        assert snapshot.execute("SELECT count(*) FROM tokens").fetchall() == [(3,)]
        assert len(spool.folders()) == 4
    assert token_counts() == {"a": 5}
    assert spool.folders() == []
    assert [save("a"), save("b")] == [False, True]


def test_filters():
    save("a", name="it's")
    save("b", created_at=datetime(2026, 1, 1, 9, tzinfo=timezone(timedelta(hours=9))))
    assert store.read("experiments", name="it's")["experiment_id"].tolist() == ["a"]
    assert store.read("experiments", name=None)["created_at"].tolist() == [datetime(2026, 1, 1)]
    assert len(store.read("tokens", experiment_id=["a", "b"], position=np.int64(2))) == 2
    assert store.read("tokens", experiment_id=[]).empty


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "experiments.model needs a value"),
        ({"colour": "red"}, "no column 'colour'"),
        ({"created_at": "soon"}, "experiments.created_at cannot hold"),
        ({"name": "\ud800"}, "experiments.name cannot hold"),
    ],
)
def test_a_bad_row_saves_nothing(change, message):
    with pytest.raises(InputError, match=message):
        save("a", **change)
    assert token_counts() == {}


def test_a_home_folder_with_an_odd_name(tmp_path, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "it's [결과]*" / "model=x"))
    with connect():
        save("a")
        assert store.read("experiments")["model"].tolist() == ["m"]
    assert token_counts() == {"a": 3}
    assert spool.folders() == []
