"""Pages act on what is on screen, and lose nothing. These tests share one app and one store."""

import re
import time

import pytest
from playwright.sync_api import expect

import workbench
from tests.made_up import save_comparison
from tests.stand_ins import save_tiny_model
from tests.support import choose, go, running_app, settle
from workbench import jobs
from workbench.api.queries import save_query, saved_queries
from workbench.api.results import label_experiment

pytestmark = pytest.mark.slow
RUN = "/run?engine=torch"


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KV_WORKBENCH_HOME", str(folder := tmp_path_factory.mktemp("home")))
        patch.setenv("KV_WORKBENCH_IDLE_S", "2")
        save_comparison("some text", [2, 6])
        with running_app() as url:
            yield folder, url


@pytest.fixture
def visit(page, shared_home, home, monkeypatch):
    folder, url = shared_home
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(folder))
    page.set_viewport_size({"width": 1366, "height": 768})

    def open_at(path):
        page.goto(url + path)
        page.get_by_role("radio").first.wait_for()
        settle(page)

    return open_at


def press(page, name, role="button"):
    page.get_by_role(role, name=name).last.click()
    settle(page)


def test_sql_saves_and_runs_the_text_on_screen_and_asks_before_removing(page, visit):
    save_query("Three", "FROM range(3)")
    visit("/results?results=SQL&sql=SELEC 1")
    box = page.get_by_role("textbox", name="Query", exact=True)
    box.fill("SELECT 1")
    press(page, "Save query")
    page.get_by_role("textbox", name="Query name").fill("Mine")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("dialog").wait_for(state="detached")
    assert saved_queries()["Mine"] == "SELECT 1"

    box.fill("FROM range(7)")
    page.get_by_role("combobox", name="Saved query").click()
    settle(page)
    page.get_by_role("option", name="Three").click()
    expect(box).to_have_value("FROM range(3)")
    press(page, "Run query")
    expect(page.get_by_text("3 rows")).to_be_visible()

    press(page, "Remove query")
    expect(page.get_by_role("dialog")).to_contain_text("Three")
    assert "Three" in saved_queries()
    press(page, "Remove for good")
    page.get_by_role("dialog").wait_for(state="detached")
    assert list(saved_queries()) == ["Mine"]


def test_text_is_inert_and_copies_exactly(page, visit):
    name = (
        "serve --port 1 -- http://127.0.0.1:9/a www.a.invalid a@b.invalid :smile: :+1: :streamlit: "
        ":material/home: :material_home: :red[x] a -> b <-> c >= d --- **e** $f$ 12:30:45 ::"
    )
    label_experiment("made-up", name)
    visit("/results?experiment=made-up")
    shown = page.locator("strong", has_text="serve")
    assert shown.text_content() == name
    assert shown.locator("a, img, [role=img], .katex").count() == 0
    label_experiment("made-up", "some text")


def test_a_prompt_and_an_upload_outlast_tabs_and_a_mistyped_variant(page, visit):
    visit(RUN)
    prompt = page.get_by_label("Prompt", exact=True)
    prompt.fill("Keep me")
    press(page, "Upload", "radio")
    file = {"name": "mine.txt", "mimeType": "text/plain", "buffer": b"One?\nTwo?\n"}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.get_by_text("Read 2 prompts")).to_be_visible()
    press(page, "One prompt", "radio")
    choose(page, "Variants", "bf16/oops")
    expect(prompt).to_be_hidden()
    page.keyboard.press("Escape")
    press(page, "Remove bf16/oops")
    page.keyboard.press("Escape")
    expect(prompt).to_have_value("Keep me")
    press(page, "Upload", "radio")
    expect(page.get_by_text("Using mine.txt")).to_be_visible()
    expect(page.get_by_role("button", name="Compare", exact=True)).to_be_enabled()


def test_tags_are_whole(page, visit):
    visit(f"{RUN}&variants=bf16/bf16 bf16/fp8,scales=dataset,granularity=head")
    tag = page.locator("[data-tag] > [title*=granularity]")
    assert tag.evaluate("tag => tag.scrollWidth <= tag.clientWidth")


def test_margins_stay_open_and_stay_on_their_page(page, visit):
    visit("/compare?experiment=made-up&margin_flip_share=0.3")
    flips = page.get_by_role("spinbutton", name="Clear flips (%)")
    expect(flips).to_have_value("30")
    go(page, "Run")
    page.get_by_label("Prompt", exact=True).wait_for()
    page.get_by_text("Margins", exact=True).click()
    expect(flips).to_have_value("2")
    go(page, "Compare")
    expect(flips).to_have_value("30")
    press(page, "Reset")
    expect(flips).to_have_value("2")
    page.wait_for_timeout(700)
    assert flips.is_visible()


def test_the_worst_token_of_all_variants_and_the_keys(page, visit):
    demo = workbench.experiment("demo")
    run = max(demo.run_rows[1:], key=lambda each: demo.tokens_of(each)["kl_nats"].max())
    worst = demo.tokens_of(run).nlargest(1, "kl_nats").iloc[0]
    visit(f"/compare?experiment=demo&run={1 + run['position'] % 3}")
    detail = page.locator(".kv-detail")
    for _ in ("from another variant", "within the open prompt"):
        press(page, "Worst of all tokens")
        expect(page).to_have_url(re.compile(f"run={run['position']}"))
        expect(detail).to_contain_text(f"Token {worst['position'] + 1}:")
        expect(page.locator(".kv-selected")).to_be_in_viewport()
        page.locator(".kv-token:not(.kv-selected)").first.click()

    choose(page, "Experiment", "some text")
    expect(detail).to_contain_text("Token 3:")
    page.get_by_role("combobox", name="Experiment").focus()
    page.keyboard.press("n")
    expect(detail).to_contain_text("Token 7:")
    expect(page.get_by_role("option")).to_have_count(0)
    page.locator("body").dispatch_event("keydown", {"key": "ㅜ", "code": "KeyN"})
    expect(detail).to_contain_text("Token 3:")


def test_every_ending_shows_and_a_result_names_its_model(page, visit):
    for job_id, state in [("a", "done"), ("b", "failed"), ("made-up", "done")]:
        job = jobs.Job(job_id, "quality", "one title", time.time(), "", workload=f"{job_id}.csv")
        job.folder.mkdir(parents=True)
        job.end(state, "The disk was full." if state == "failed" else None)
    visit(f"{RUN}&model=Qwen/Qwen3-0.6B&job=made-up")
    expect(page.get_by_text(re.compile(r"Failed b\.csv.*UTC\s*The disk was full"))).to_be_visible()
    expect(page.get_by_text(re.compile(r"Done a\.csv"))).to_be_visible()
    expect(page.get_by_text("This result is about HuggingFaceTB/SmolLM2")).to_be_in_viewport()


def test_a_double_click_runs_once_in_the_window_and_compare_opens_it(page, visit, tmp_path):
    model = save_tiny_model(tmp_path / "tiny")
    before = len(jobs.list_jobs())
    visit(f"{RUN}&model={model}&max_tokens=4&experiment=demo")
    page.get_by_label("Prompt", exact=True).fill("Only once")
    page.get_by_text("Options", exact=True).click()
    settle(page)
    page.get_by_role("button", name="Compare", exact=True).dblclick(delay=100)
    expect(page.get_by_role("progressbar").first).to_be_in_viewport()
    expect(page.locator(".st-key-job-result")).to_contain_text("Only once", timeout=200_000)
    expect(page.get_by_role("link", name="Open in Compare")).to_be_in_viewport()
    assert len(jobs.list_jobs()) == before + 1
    go(page, "Compare")
    expect(page.get_by_role("combobox", name="Experiment")).to_have_value(re.compile("Only once"))
