"""The main path in Chromium, with the real model."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import workbench
from tests.support import choose, go, running_app, settle
from workbench import jobs

pytestmark = pytest.mark.slow
RUN_MS = 400_000
PROMPTS_CSV = """prompt
Describe a quiet harbour at night.
"Repeat this: 안녕하세요 <s> **bold** 🙂"
부산을 소개해 주세요.
Write a Python function that adds two numbers.
"""


def test_from_memory_to_sql_across_a_restart(page):
    with running_app() as url:
        page.goto(f"{url}/memory")
        settle(page)
        choose(page, "Model", "SmolLM2-135M-Instruct")
        choose(page, "GPU", "RTX 4090")
        expect(page.get_by_text("on RTX 4090 fits")).to_be_visible()
        expect(page.locator(".js-plotly-plot").first).to_contain_text("Weights")
        go(page, "Run")
        expect(page.get_by_text("The model is HuggingFaceTB/SmolLM2-135M-Instruct")).to_be_visible()
        page.get_by_label("Prompt", exact=True).fill("Explain why the sky is blue.")
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        page.reload()
        page.get_by_text("Live log").click()
        expect(page.get_by_role("progressbar").first).to_be_visible()

    # The app was killed while the job ran.
    with running_app() as url:
        page.goto(f"{url}/run")
        page.get_by_role("link", name="Open in Compare").click(timeout=RUN_MS)
        expect(page.get_by_text("Add about eleven more")).to_be_visible()
        expect(page.get_by_text("Control: BF16 (bf16/bf16) against itself")).to_be_visible()
        page.locator(".kv-token").nth(2).click()
        expect(page.locator(".kv-detail")).to_contain_text("Token 3:")
        expect(page.locator(".kv-detail .kv-row")).to_have_count(40)
        expect(page.get_by_text("its first choice is")).to_have_count(2)

        go(page, "Results")
        page.get_by_role("radio", name="SQL").click()
        settle(page)
        page.locator("textarea").fill("SELECT variant FROM runs WHERE origin = 'emulated'")
        page.get_by_role("button", name="Run query").click()
        expect(page.get_by_text("2 rows")).to_be_visible()
        # The grid is a canvas, so its cells are read through the download.
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        assert sorted(pd.read_csv(download.value.path())["variant"]) == ["bf16/bf16", "bf16/fp8"]


def test_from_an_upload_to_the_worst_token_and_a_report(page, monkeypatch, tmp_path):
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    upload = tmp_path / "prompts.csv"
    upload.write_text(PROMPTS_CSV, encoding="utf-8-sig")
    with running_app() as url:
        page.goto(f"{url}/run?workload=Upload")
        settle(page)
        page.locator("input[type=file]").set_input_files(upload)
        expect(page.get_by_text("Read 4 prompts")).to_be_visible()
        page.get_by_role("button", name="All four pairs").click()
        settle(page)
        page.get_by_role("button", name="Compare", exact=True).click()
        page.get_by_role("button", name="Release").click(timeout=RUN_MS)
        expect(page.get_by_role("button", name="Release")).to_be_hidden()
        assert jobs.warm_engines() == []

        page.get_by_role("link", name="Open in Compare").click()
        settle(page)
        page.get_by_role("button", name="Worst of all tokens").click()
        settle(page)
        result = workbench.experiment(jobs.list_jobs()[0].job_id)
        run = max(result.run_rows[1:], key=lambda each: result.tokens_of(each)["kl_nats"].max())
        worst = result.tokens_of(run).nlargest(1, "kl_nats").iloc[0]
        for _ in ("now", "from the URL alone"):
            expect(page.locator(".kv-detail")).to_contain_text(f"Token {worst['position'] + 1}:")
            expect(page.locator(".kv-prompt")).to_have_text(
                result.prompts["text"][worst["prompt_index"]]
            )
            expect(page.locator(".kv-panes .kv-name").first).to_contain_text(run["variant"])
            page.reload()
            settle(page)

        with page.expect_download() as download:
            page.get_by_role("button", name="Report").click()
    report = tmp_path / "report.html"
    download.value.save_as(report)
    page.goto(report.as_uri())
    expect(page.locator(".kv-token").first).to_be_visible()
    expect(page.locator("body")).to_contain_text("fp8/fp8")
