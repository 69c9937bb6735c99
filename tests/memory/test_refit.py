"""The refit of the overhead to the published start-ups in data/evidence."""

import json

import pytest

from workbench.api.refit import refit_memory
from workbench.catalog.evidence import evidence_model, published_startups
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR
from workbench.memory import fit
from workbench.memory.constants import SHIPPED

SWEEP = "github.com/llm-d-incubation/llm-d-planner"


@pytest.fixture(scope="module")
def refitted():
    return refit_memory()


def test_the_shipped_constants_are_the_refit(refitted):
    assert refitted.fit.constants._asdict() == pytest.approx(SHIPPED._asdict(), abs=0.015)


def test_the_range_holds_85_percent_of_the_start_ups_left_out_and_stays_narrow(refitted):
    figures = refitted.to_dict()
    for score in (figures["left_out"], figures["strictly_left_out"]):
        assert score["median_error"] < 0.02
        assert score["median_width"] < 0.12
        assert score["held"] >= 0.85 * score["startups"]


def test_the_manual_quotes_the_refit(refitted):
    manual = (DATA_DIR.parent / "docs/accuracy-memory.md").read_text(encoding="utf-8")
    score = refitted.to_dict()["left_out"]
    assert f"{score['median_error']:.1%}" in manual
    assert f"{score['held']} of {score['startups']}" in manual


def test_a_source_has_no_say_in_its_own_prediction(refitted):
    # A GiB less cache in every log of one source moves the fit, but not that source's predictions.
    def spoiled(each):
        return each._replace(max_concurrency=0, kv_pool_gib=each.kv_pool_gib - 1)

    source = "github.com/sostrowsk/dgx-spark-local-llm"
    other = fit.refit([spoiled(s) if s.source == source else s for s in published_startups()])
    assert other.constants.unified_host_gib == pytest.approx(SHIPPED.unified_host_gib + 1, abs=0.1)
    for before, after in zip(refitted.fit.strictly_left_out, other.strictly_left_out, strict=True):
        if before.source == source:
            assert after.predicted_gib == before.predicted_gib


def test_a_constant_that_one_source_shows_is_unknown_without_it(refitted):
    (split,) = (each for each in refitted.fit.left_out if each.name == "llama8b-h100-tp4")
    assert split.source == SWEEP
    assert split.predicted_gib - split.logged_gib > 1.5


def test_every_start_up_has_an_address_at_its_source():
    for each in published_startups():
        assert each.address.startswith(f"https://{each.source}")
        assert each.weights_gib or not each.stand_in


def test_a_model_outside_the_evidence_is_not_looked_up():
    assert evidence_model("Qwen/Qwen2.5-0.5B").parameters == pytest.approx(494e6, rel=0.01)
    with pytest.raises(InputError, match="neither the evidence nor the catalogue"):
        evidence_model("someone/else")


def test_the_command(refitted, monkeypatch, capsys):
    monkeypatch.setattr("workbench.api.refit.refit_memory", lambda: refitted)
    assert main(["refit", "memory", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == refitted.to_dict()
    assert main(["refit", "memory"]) == 0
    assert SWEEP in capsys.readouterr().out
    assert SWEEP in refitted._repr_html_()
