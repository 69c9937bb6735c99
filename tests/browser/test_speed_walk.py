"""Where does an FP8 cache start to pay for Llama-3.1-8B on an H100, and at what cost?"""

import re

import pytest
from playwright.sync_api import expect

from tests.support import ROOT, settle

pytestmark = pytest.mark.slow
PATIENCE = {"timeout": 60_000}


def answer(page, pattern):
    heading = page.locator("h3").first
    expect(heading).to_contain_text(re.compile(pattern), **PATIENCE)
    settle(page)
    found = re.search(pattern, heading.inner_text())
    return [float(number.replace(",", "")) for number in found.groups()]


def prices(page):
    row = page.get_by_role("row").filter(has_text="of a million output tokens")
    expect(row).to_contain_text("at your price", **PATIENCE)
    settle(page)
    return [float(each) for each in re.findall(r"\$([\d.]+)", row.inner_text())]


def enter(page, label, text):
    box = page.locator(f'input[aria-label*="{label}"]').first
    box.click()
    box.fill(text)
    box.press("Enter")
    settle(page)


def test_from_the_break_even_to_the_price_of_a_million_tokens(page, app_url):
    page.goto(f"{app_url}/speed?model=Qwen/Qwen3-8B&gpu=L4&output_len=300")
    answer(page, "Predicted")
    enter(page, "Model", "meta-llama/Llama-3.1-8B-Instruct")
    enter(page, "GPU", "H100 SXM")
    expect(page.get_by_text("above about 7,010 tokens")).to_be_visible(**PATIENCE)
    tokens, low, high = answer(page, r"above about ([\d,]+) tokens.*range ([\d,]+) to ([\d,]+)")
    assert low < 7010 < high
    assert tokens == pytest.approx(7010, rel=0.2)
    expect(page.locator(".legend")).to_contain_text("FP8 cache, published")

    enter(page, "Prompt (tokens)", "20000")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_text("requests of 20,300 tokens", exact=True)).to_be_visible(**PATIENCE)
    enter(page, "an hour", "2.5")
    bf16, fp8, *_ = first = prices(page)
    assert fp8 < bf16
    enter(page, "an hour", "5")
    assert prices(page) == pytest.approx([2 * each for each in first], rel=0.02)
    pasted = page.context.new_page()
    pasted.goto(page.url)
    assert prices(pasted) == prices(page)


def test_importing_a_result_asks_for_what_it_lacks(page, app_url):
    page.goto(f"{app_url}/speed?speed_view=Measurements")
    answer(page, "Nothing has been measured")
    page.locator("input[type=file]").set_input_files(
        ROOT / "tests/fixtures/speed/guidellm-0.8.json"
    )
    button = page.get_by_role("button", name="Import", exact=True)
    expect(button).to_be_disabled(**PATIENCE)
    enter(page, "GPU that it ran on", "my CPU")
    enter(page, "Weights/cache dtypes", "fp32/fp32")
    button.click()
    answer(page, "Imported.*fp32/fp32 reaches")


def test_the_prefix_check_points_at_the_text_that_breaks_it(page, app_url, tmp_path):
    rules = "Answer briefly, cite the **handbook**, and never guess. " * 20
    path = tmp_path / "prompts.jsonl"
    path.write_text("\n".join(f'{{"prompt": "For {name}: {rules}"}}' for name in ("<b>Ann", "Bo")))
    page.goto(f"{app_url}/cost?cost_view=Prefix+check")
    answer(page, "Upload prompts")
    page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(path)
    assert answer(page, r"(\d+)% of the tokens") == [0]
    expect(page.get_by_test_id("stCode").last).to_contain_text("For ⟦<b>Ann:⟧")
