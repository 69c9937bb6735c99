import errno
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from tests.store.samples import python, save, token_counts
from workbench import WorkbenchError, store
from workbench.api.queries import connect
from workbench.store import database, spool


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ("spool.publish", False),
        ("pending.take_in", True),
        ("pending._parquet", True),  # inside the transaction
        ("spool.clear", True),  # after it, with the write in both places
    ],
)
def test_a_writer_killed_at_a_step_leaves_all_of_its_write_or_none(step, kept):
    save("old")
    code = (
        f"from workbench.store import pending, spool\n{step} = lambda *_: os.kill(os.getpid(), 9)"
    )
    with python(f"{code}\nsave('new')") as writer:
        assert writer.wait() == -9
    assert token_counts() == {"old": 3} | ({"new": 3} if kept else {})
    assert save("new") is not kept
    assert token_counts() == {"old": 3, "new": 3}


@pytest.mark.slow
def test_writers_killed_at_random_moments_lose_nothing_that_they_finished():
    moments, finished = random.Random(0), set()
    for attempt in range(12):
        loop = f"for n in range(9999): save(f'{attempt}-{{n}}', 500); print(f'{attempt}-{{n}}')"
        with python(loop) as writer:
            finished.add(writer.stdout.readline().strip())
            time.sleep(moments.uniform(0, 0.5))
            writer.kill()
            finished.update(writer.stdout.read().split())
    counts = token_counts()
    assert finished <= counts.keys()
    assert set(counts.values()) == {500}


@pytest.mark.slow
def test_four_writers_and_two_readers_share_a_new_store():
    loop = "print(save('contested'))\nfor n in range(5): save(f'{sys.argv[1]}-{n}')"
    writers = [python(loop, name) for name in "abcd"]

    def keep_reading(_):
        while any(writer.poll() is None for writer in writers):
            assert set(token_counts().values()) <= {3}
            time.sleep(0.05)

    with ThreadPoolExecutor() as readers:
        list(readers.map(keep_reading, range(2)))
    assert sorted(writer.communicate()[0].strip() for writer in writers) == ["False"] * 3 + ["True"]
    assert [writer.returncode for writer in writers] == [0] * 4
    assert list(token_counts().values()) == [3] * 21


@pytest.mark.slow
def test_a_stray_writable_connection_is_named_and_costs_no_result():
    save("old")
    stray = "import duckdb; held = duckdb.connect(sys.argv[1]); print(); input()"
    with python(stray, str(database.path())) as notebook:
        notebook.stdout.readline()
        with pytest.raises(WorkbenchError, match=r"duckdb.connect\(\) in a notebook"):
            store.read("runs")
        save("new")
        save("old", tokens=9)
        notebook.communicate("\n")
    assert token_counts() == {"old": 3, "new": 3}


def test_a_full_disk_is_named_and_leaves_the_store_intact(home, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(WorkbenchError, match="the disk is full"):
            save("new")
        assert token_counts() == {"old": 3}
    assert list((home / "staging").iterdir()) == []
    assert save("new")


@pytest.mark.slow
def test_a_write_is_kept_when_only_the_database_cannot_grow():
    save("old")
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
rows = tables('new', 20_000)
rows['tokens'] = [row | {'position': 0} for row in rows['tokens']]
print(store.save('new', rows), len(os.listdir(os.environ['KV_WORKBENCH_HOME'] + '/spool')))
print(token_counts()['new'])
"""
    assert python(code).communicate()[0].split() == ["True", "1", "20000"]
    assert token_counts() == {"old": 3, "new": 20_000}


def test_a_newer_store_is_refused_untouched(home):
    def contents():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    with connect():
        save("pending")
    with duckdb.connect(database.path()) as connection:
        connection.execute("UPDATE schema_version SET version = 99")
    before = contents()
    for attempt in (token_counts, connect, lambda: save("b"), lambda: store.delete("pending")):
        with pytest.raises(WorkbenchError, match="newer KV Workbench"):
            attempt()
    assert contents() == before


def test_a_damaged_file_is_named_and_left_alone(home):
    home.mkdir()
    database.path().write_text("not a database")
    with pytest.raises(WorkbenchError, match=r"results\.duckdb, which was left untouched"):
        token_counts()
    assert database.path().read_text() == "not a database"


def test_a_damaged_pending_write_is_named():
    with connect():
        save("a")
    [folder] = spool.folders()
    (folder / "tokens.parquet").write_bytes(b"")
    with pytest.raises(WorkbenchError, match=folder.name):
        token_counts()
