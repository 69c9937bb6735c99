import pytest
import streamlit as st

from tests.store.samples import save, token_counts
from tests.support import open_page
from workbench.api.results import delete_experiment
from workbench.ui.common.access import read_only


@pytest.fixture(autouse=True)
def no_navigation(monkeypatch):
    """A page that runs alone has no other page to link to."""
    monkeypatch.setattr(st.delta_generator.DeltaGenerator, "page_link", lambda *_, **__: None)
    monkeypatch.setattr(st, "page_link", lambda *_, **__: None)


def button(app, label):
    return next(each for each in app.button if each.label == label)


@pytest.mark.parametrize(
    ("address", "setting", "expected"),
    [
        ("127.0.0.1", "", False),
        ("::1", "", False),
        ("localhost", "1", True),
        ("0.0.0.0", "", True),
        (None, "", True),
        ("192.0.2.1", "", True),
        ("192.0.2.1", "0", False),
    ],
)
def test_read_only_is_the_default_off_loopback(address, setting, expected, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", setting)
    monkeypatch.setattr(st, "get_option", {"server.address": address}.get)
    assert read_only() is expected


def test_first_launch_is_not_empty():
    app = open_page("overview")
    assert any(
        "shipped demo" in caption.value and "emulated" in caption.value for caption in app.caption
    )
    learn = open_page("learn", learn_view="Published claims")
    assert any("Published:" in text.value for text in learn.markdown)
    assert "the same text for" in " ".join(
        m.value for m in open_page("results", results="Two runs").markdown
    )


def test_a_filter_in_the_url():
    save("a", name="kept")
    save("b", name="other")
    assert open_page("results", search="KEPT").dataframe[0].value["Name"].tolist() == ["kept"]


def test_read_only_mode_offers_no_way_to_change_anything(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "1")
    save("a")
    app = open_page("results")
    assert all(button(app, label).disabled for label in ("Run again", "Edit", "Delete"))
    assert not open_page("results", results="Import").button
    assert token_counts() == {"a": 3}


def test_run_again_submits_the_stored_request(monkeypatch):
    submitted = []
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    monkeypatch.setattr("workbench.ui.run.job_panel.launch", submitted.append)
    monkeypatch.setattr(st, "switch_page", lambda _: None)
    button(open_page("results"), "Run again").click().run()
    assert [(len(spec.prompts), len(spec.variants)) for spec in submitted] == [(16, 4)]


@pytest.mark.parametrize("action", ["Run again", "Edit", "Delete"])
def test_an_action_reaches_the_experiment_that_was_shown_or_none(action, monkeypatch):
    reached = []
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    monkeypatch.setattr("workbench.ui.results.experiment_list._run_again", reached.append)
    save("shown")
    app = open_page("results")
    save("newer")
    button(app, action).click().run()
    named = reached or [text.value.splitlines()[1].split()[0] for text in app.text]
    assert named == ["shown"]

    reached.clear()
    app.run()
    delete_experiment("shown")
    button(app, action).click().run()
    assert not (reached or app.text or app.exception)


def test_the_two_runs_stay_when_another_lands():
    app = open_page("results", results="Two runs")
    save("newer")
    assert [box.value for box in app.run().selectbox] == ["demo-0", "demo-1"]
