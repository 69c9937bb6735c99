"""Two first visits: will it fit, and why did it not start?"""

import json

import pytest
from playwright.sync_api import expect

import workbench
from tests.memory.test_serve_command import read_command
from tests.support import settle

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

# Built from the message templates in vLLM's source. It is not a measurement.
FAILED_LOG = """\
vllm-1  | (APIServer pid=1) INFO non-default args: {'model_tag': 'Qwen/Qwen3-8B'}
vllm-1  | (EngineCore pid=9) INFO Initializing a V1 LLM engine (v0.20.1) with config: \
model='Qwen/Qwen3-8B', dtype=torch.bfloat16, max_seq_len=40960, kv_cache_dtype=auto
vllm-1  | (EngineCore pid=9) INFO Model loading took 15.27 GiB memory and 4.2 seconds
vllm-1  | (EngineCore pid=9) ERROR ValueError: To serve at least one request with the models's max \
seq len (40960), (5.62 GiB KV cache is needed, which is larger than the available KV cache memory \
(4.40 GiB). Based on the available memory, the estimated maximum model length is 32032.
vllm-1  | (APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.
"""


def choose(page, label, option):
    box = page.get_by_test_id("stSelectbox").filter(has=page.get_by_text(label, exact=True))
    box.get_by_role("combobox").click()
    box.get_by_role("combobox").fill(option)
    page.get_by_role("option", name=option, exact=True).click()
    settle(page)


def enter(page, label, value):
    page.get_by_role("spinbutton", name=label).fill(str(value))
    page.keyboard.press("Enter")
    settle(page)


def paste(page, text):
    page.get_by_text("Paste a command, a file or a log").click()
    page.get_by_role("textbox", name="Command, deployment file or log").fill(text)
    page.get_by_role("button", name="Read it").click()
    settle(page)


def verdict(page):
    return page.get_by_test_id("stMain").get_by_test_id("stAlert").first


def plan_of_command(page, gpu, **options):
    command = read_command(page.get_by_test_id("stCode").last.inner_text())
    return workbench.plan(command.model, gpu, **options, **command.flags.given())


def test_will_a_long_context_fit_on_one_card_or_two(page, app_url):
    page.goto(f"{app_url}/memory?vllm_version=0.35.0")
    choose(page, "Model", "Qwen/Qwen3.6-27B-FP8")
    choose(page, "GPU", "RTX PRO 5000 48GB")
    enter(page, "Context (tokens)", 196608)
    expect(verdict(page)).to_contain_text("196,608 tokens")
    bf16 = plan_of_command(page, "RTX PRO 5000")
    expect(verdict(page)).to_contain_text(f"holds {bf16.max_concurrency:.2f} requests")
    choose(page, "Cache", "FP8")
    fp8 = plan_of_command(page, "RTX PRO 5000")
    expect(verdict(page)).to_contain_text(f"holds {fp8.max_concurrency:.2f} requests")
    assert 1 < bf16.max_concurrency < fp8.max_concurrency

    choose(page, "GPU", "RTX 3090")
    enter(page, "GPUs (tensor parallel)", 2)
    expect(verdict(page)).to_contain_text("2 × RTX 3090")
    expect(page.get_by_text("has no FP8 arithmetic").first).to_be_visible()
    page.get_by_role("button", name="Apply").first.click()
    expect(verdict(page)).to_contain_text("2 × RTX 3090 fits")
    settle(page)
    final = plan_of_command(page, "RTX 3090")
    assert (final.verdict, final.max_model_len, final.settings.kv_dtype) == ("fits", 196608, "fp8")

    answer = verdict(page).inner_text()
    page.goto(page.url)
    expect(verdict(page)).to_have_text(answer, use_inner_text=True)
    page.get_by_role("button", name="Send to Run").click()
    page.wait_for_url("**/run?*")
    settle(page)
    expect(page.get_by_test_id("stMultiSelect").first).to_contain_text("fp8/fp8")
    assert "Qwen3.6-27B-FP8" in page.url


def test_a_failed_log_leads_to_flags_that_fit(page, app_url):
    page.goto(f"{app_url}/memory?gpu=RTX+4090")
    paste(page, FAILED_LOG)
    expect(page.get_by_text("This start-up failed.")).to_be_visible()
    expect(page.get_by_text("The context does not fit").first).to_be_visible()
    expect(verdict(page)).to_contain_text("This set-up failed in your log")
    page.get_by_role("button", name="Apply").first.click()
    expect(verdict(page)).to_contain_text("RTX 4090 fits")
    settle(page)
    plan = plan_of_command(page, "RTX 4090", vllm_version="0.20.1")
    assert plan.verdict == "fits"
    assert plan.request_gib < 4.40  # what the log had

    expect(page.get_by_role("button", name="Store it")).to_be_disabled()
    choose(page, "GPU that it ran on", "RTX 4090")
    page.get_by_role("button", name="Store it").click()
    expect(page.get_by_text("It is stored")).to_be_visible()
    assert workbench.sql("SELECT gpu FROM startups")["gpu"].tolist() == ["RTX 4090"]


def test_a_pasted_command_fills_every_part_of_the_form(page, app_url):
    page.goto(f"{app_url}/memory")
    page.get_by_text("More flags").click()
    page.get_by_text("Upload a config.json").click()
    paste(
        page, "docker run vllm/vllm-openai:v0.20.1 Qwen/Qwen3-32B -tp 2 --max-num-seqs 8 --port 1"
    )
    expect(verdict(page)).to_contain_text("Qwen3-32B on 2 × H100 SXM fits")
    expect(page.get_by_role("spinbutton", name="max-num-seqs")).to_have_value("8")
    expect(page.get_by_test_id("stCode").filter(has_text="vllm serve")).to_contain_text("--port 1")

    sizes = {"n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 64, "n_positions": 99}
    config = json.dumps({"model_type": "gpt2", **sizes}).encode()
    upload = {"name": "tiny.json", "mimeType": "application/json", "buffer": config}
    page.get_by_test_id("stSidebar").locator("input[type=file]").set_input_files(upload)
    expect(verdict(page)).to_contain_text("requests of 99 tokens")
