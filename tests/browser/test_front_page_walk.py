"""From a pasted deployment to the experiment that would settle it, on a laptop's screen."""

import pytest
from playwright.sync_api import expect

from tests.support import running_app, settle

pytestmark = pytest.mark.slow
MODEL = "meta-llama/Llama-3.3-70B-Instruct"
COMPOSE = f"""services:
  llm:
    image: vllm/vllm-openai:v0.35.0
    command: --model {MODEL} --tensor-parallel-size 4 --max-model-len 8192
"""


def test_the_answer_is_on_one_screen_and_keeps_its_model(page):
    page.set_viewport_size({"width": 1366, "height": 768})
    with running_app() as url:
        page.goto(url)
        check = page.get_by_role("button", name="Check quality")
        check.wait_for()
        settle(page)
        expect(check).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("columnheader").filter(has_text="recommended")).to_have_count(1)

        page.get_by_role("button", name="Paste a deployment").click()
        page.get_by_role("textbox", name="Command, deployment file or log").fill(COMPOSE)
        page.get_by_role("button", name="Read it").click()
        page.get_by_role("columnheader").filter(has_text="yours today").wait_for()
        settle(page)
        diff = page.get_by_test_id("stCode").first
        expect(diff).to_contain_text("+    command:")
        expect(diff).to_contain_text("fp8")

        check.click()
        expect(page.get_by_role("dialog")).to_contain_text(f"kv-workbench run {MODEL}")
        page.get_by_role("button", name="Try a small stand-in").click()
        page.get_by_text(f"is a stand-in for {MODEL}").wait_for()
        settle(page)
        page.get_by_role("link", name="Overview").click()
        page.get_by_role("columnheader").filter(has_text="yours today").wait_for()
        expect(page.get_by_role("heading").first).to_contain_text("4 H100")
