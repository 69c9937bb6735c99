import sys

import psutil
import pytest
from playwright.sync_api import expect

from tests.store.samples import import_demo, save, token_counts
from tests.support import running_app, settle
from workbench.api.queries import saved_queries
from workbench.api.results import find_experiment, label_experiment
from workbench.store import demo

pytestmark = pytest.mark.slow
MARKUP = "![x](http://127.0.0.1:9/x.png) <b>bold</b> :red[a] $x$"
APP = [sys.executable, "-m", "workbench", "app"]


def press(page, name):
    page.get_by_role("button", name=name).last.click()
    settle(page)


def downloaded(page, name, folder):
    with page.expect_download() as started:
        page.locator("[data-testid=stDownloadButton] button:visible", has_text=name).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_import_label_report_and_delete(page, app_url, tmp_path):
    page.goto(f"{app_url}/results?results=Import")
    page.locator("input[type=file]").set_input_files(demo.FILE)
    settle(page)
    press(page, "Import")
    page.get_by_text("was imported").wait_for()
    page.goto(f"{app_url}/results")
    press(page, "Edit")
    page.get_by_role("textbox", name="Name").fill(MARKUP)
    page.get_by_role("textbox", name="Tags").fill("ci, 야간")
    press(page, "Save")
    page.get_by_role("dialog").wait_for(state="detached")
    assert find_experiment("latest")["tags"] == ["ci", "야간"]
    assert page.locator("img[src*='x.png'], .katex").count() == 0
    page.get_by_text("<b>bold</b>").last.wait_for()

    report = page.context.new_page()
    errors = []
    report.on("pageerror", lambda error: errors.append(error))
    report.on("console", lambda message: message.type == "error" and errors.append(message.text))
    report.goto(downloaded(page, "Report", tmp_path).as_uri())
    assert report.locator("h1").inner_text() == MARKUP
    assert report.locator(".js-plotly-plot").count() >= 3
    assert errors == []
    report.close()

    press(page, "Delete")
    assert len(token_counts()) == 1
    press(page, "Delete for good")
    page.get_by_text("You have no experiments yet").wait_for()


def test_delete_takes_the_experiment_shown_though_another_run_lands_first(page, app_url):
    save("shown-first")
    page.goto(f"{app_url}/results")
    page.get_by_text("1 experiment is kept").wait_for()
    page.get_by_role("button", name="Delete").last.wait_for()
    settle(page)
    save("landed-later")
    press(page, "Delete")
    created_at = find_experiment("shown-first")["created_at"]
    expect(page.get_by_role("dialog")).to_contain_text(f"shown-first · {created_at:%Y-%m-%d %H:%M}")
    save("landed-last")
    press(page, "Delete for good")
    page.get_by_role("dialog").wait_for(state="detached")
    assert set(token_counts()) == {"landed-later", "landed-last"}


def test_query_chart_download_and_save(page, app_url, tmp_path):
    save("a", name="=1+1")
    query = "SELECT name, 7 AS seven FROM experiments"
    page.goto(f"{app_url}/results?results=SQL")
    page.get_by_text("0 rows").wait_for()
    page.get_by_role("textbox", name="Query").fill(query)
    press(page, "Run query")
    page.get_by_text("1 row", exact=True).wait_for()
    assert (
        downloaded(page, "CSV", tmp_path).read_text("utf-8-sig") == '"name","seven"\n"\'=1+1",7\n'
    )
    page.get_by_test_id("stDataFrame").hover()
    assert page.locator('[aria-label="Download as CSV"]').is_hidden()
    page.get_by_text("Chart", exact=True).click()
    page.locator(".js-plotly-plot").wait_for()
    page.reload()
    page.get_by_text("1 row", exact=True).wait_for()
    press(page, "Save query")
    page.get_by_role("textbox", name="Query name").fill("Mine")
    page.get_by_role("button", name="Save", exact=True).click()
    page.wait_for_url("**saved=Mine**")
    assert saved_queries() == {"Mine": query}


def test_the_command_serves_on_loopback_and_a_killed_app_loses_nothing(page, tmp_path):
    experiment_id = import_demo()
    label_experiment(experiment_id, MARKUP)
    for options in ([], ["--read-only"]):
        with running_app([*APP, *options, "--port"], cwd=tmp_path) as url:
            port = int(url.rpartition(":")[2])
            sockets = [s for child in psutil.Process().children() for s in child.net_connections()]
            assert {s.laddr.ip for s in sockets if s.laddr.port == port} == {"127.0.0.1"}
            page.goto(url)
            page.get_by_text("<b>bold</b>").wait_for()
            page.goto(f"{url}/results")
            page.get_by_text("1 experiment is kept").wait_for()
            settle(page)
            for name in ("Delete", "Edit", "Run again"):
                assert page.get_by_role("button", name=name).last.is_disabled() == bool(options)
