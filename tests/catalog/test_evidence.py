"""The shipped tables of faults, scores and KL are sound, and a bad row is named."""

import pytest

import workbench
from workbench.catalog import evidence_faults, evidence_scores
from workbench.catalog.evidence import EVIDENCE_DIR

FAULT = """
[{name}]
kind = "crash"
certainty = "single_report"
symptom = "It {name}."
source = "https://example.org/1"
"""


def test_the_shipped_rows_read_and_refer_to_each_other():
    faults = {each.fault_id: each for each in evidence_faults.known_faults()}
    assert all(each.symptom.endswith(".") for each in faults.values())
    for row in evidence_scores.published_scores():
        assert not row.fault or row.family in faults[row.fault].families, row
    assert {evidence_scores.FP8_CACHES, evidence_scores.FP8_CHECKPOINTS} <= set(
        evidence_scores.kl_by_format()
    )


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('status = "open"', "repeats first"),
        ('status = "gone"', "gone"),
        ('status = "closed"', "needs a last release"),
        ('status = "open"\nfamilies = ["qwen9"]', "qwen9"),
        ('status = "open"\ncaches = ["fp7"]', "fp7"),
        ('status = "open"\ncaches = "fp8"', "caches cannot be"),
        ('status = "open"\ntraits = ["blue"]', "blue"),
        ('status = "open"\ncard = "9.0"', "card"),
        ('status = "open"\nfixed_in = "soon"', "soon"),
        ('status = "open"\nfirst_release = "0.20"\nfixed_in = "0.19"', "out of order"),
        ("", "status"),
    ],
)
def test_a_bad_or_repeated_fault_is_named(lines, cause):
    text = FAULT.format(name="first") + 'status = "open"\n' + FAULT.format(name="second") + lines
    with pytest.raises(ValueError, match=f"known fault second: .*{cause}"):
        evidence_faults.read_faults(text)


@pytest.mark.parametrize(
    ("table", "old", "new", "cause"),
    [
        ("scores", "", "", "repeats line 2"),
        ("scores", "86.3", "863", "between 0 and 100"),
        ("scores", "86.3", "", "baseline_score"),
        ("scores", "qwen3_moe", "qwen9", "qwen9"),
        ("scores", "https://", "", "source"),
        ("kl", "", "", "repeats line 2"),
        ("kl", "0.005294", "nan", "KL"),
        ("kl", "false", "no", "second_hand"),
    ],
)
def test_a_bad_or_repeated_figure_is_named(table, old, new, cause):
    header, first, *_ = (EVIDENCE_DIR / f"published_{table}.csv").read_text().splitlines()
    with pytest.raises(ValueError, match=f"line 3 .*Qwen.*{cause}"):
        getattr(evidence_scores, f"read_{table}")([header, first, first.replace(old, new)])


def test_sql_sees_every_row_and_the_store_holds_none():
    names = ("known_faults", "published_scores", "published_kl")
    counts = ", ".join(f"(SELECT count(source) FROM {name})" for name in names)
    assert workbench.sql(f"SELECT {counts}").iloc[0].tolist() == [
        len(evidence_faults.known_faults()),
        len(evidence_scores.published_scores()),
        len(evidence_scores.published_kl()),
    ]
    with workbench.connect() as connection:
        stored = connection.sql("SELECT table_name FROM duckdb_tables() WHERE NOT temporary")
        assert not {name for (name,) in stored.fetchall()} & set(names)
        for name, row in zip(
            names,
            (
                vars(evidence_faults.known_faults()[0]),
                evidence_scores.PublishedScore._fields,
                evidence_scores.PublishedKl._fields,
            ),
            strict=True,
        ):
            assert set(row) <= set(connection.sql(f"FROM {name}").columns)
