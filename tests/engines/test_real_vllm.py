"""Real vLLM servers on the CPU, launched, queried, cancelled and failed by the product."""

import re
from pathlib import Path

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import workbench
from tests.support import (
    SMALL_MODEL,
    cpu_vllm_environment,
    give_servers,
    group_members,
    running_app,
    settle,
    wait_for,
)
from workbench import jobs, store
from workbench.api.quality import quality_spec
from workbench.core.progress import Progress
from workbench.core.variants import parse_variant
from workbench.engines.base import Needs
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.vllm.client import Client
from workbench.jobs.queue import environment_tag, worker_file
from workbench.quality.prompts.prompt_sets import prompt_set
from workbench.quality.prompts.rendering import Renderer

pytestmark = pytest.mark.slow
VLLM = {"engine": "vllm", "enforce_eager": True}
PAIR = ["bf16/bf16", "fp32/fp32"]
# vLLM's CPU build has an FP8 cache only with AVX-512. Without, float32 takes its place.
HAS_FP8 = "avx512f" in Path("/proc/cpuinfo").read_text()
IN_APP = ["bf16/bf16", "bf16/fp8"] if HAS_FP8 else PAIR
PROMPTS = prompt_set("writing")[14:18]


@pytest.fixture(autouse=True)
def launch_command(home, cpu_vllm, monkeypatch):
    for name, value in cpu_vllm_environment(cpu_vllm).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    yield
    jobs.release()


def worker():
    return psutil.Process(int(worker_file(environment_tag(), "pid").read_text()))


def server_groups():
    """Each server's guard leads its process group."""
    return [child.pid for child in worker().children() if "guard.py" in " ".join(child.cmdline())]


def gone(groups):
    return wait_for(lambda: not any(map(group_members, groups)), 30)


def assert_agrees_with_torch(url, variant, mean_nats, worst_nats):
    engine = TorchEngine(SMALL_MODEL)
    renderer = Renderer(engine.prepare([variant], Progress())[0], True, None)
    prompts = [renderer.encode(prompt) for prompt in PROMPTS]
    texts = [Client(url).generate(prompt, 24, 20) for prompt in prompts]
    session = engine.open(variant, Needs(256, top_k=20), Progress())
    ours = session.replay(prompts, texts, lambda done: None)
    gaps = np.abs(
        np.concatenate([a.logprobs - b.logprobs for a, b in zip(ours, texts, strict=True)])
    )
    print(f"{variant.name}: logprob gap mean {gaps.mean():.2g}, worst {gaps.max():.2g} nats")
    assert gaps.mean() < mean_nats and gaps.max() < worst_nats


def launch_from_the_run_page(page, url, folder):
    upload = folder / "prompts.jsonl"
    upload.write_text("\n".join(p.model_dump_json(include={"messages"}) for p in PROMPTS), "utf-8")
    choices = "engine=vllm&enforce_eager=true&workload=Upload&max_tokens=12"
    page.goto(f"{url}/run?{choices}&variants={'+'.join(IN_APP)}")
    settle(page)
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_text("Read 4 prompts")).to_be_visible()
    settle(page)
    page.get_by_role("button", name="Compare", exact=True).click()
    (job,) = wait_for(jobs.list_jobs)
    ended = wait_for(lambda: not (now := jobs.find_job(job.job_id)).active and now, 1200)
    assert (ended.state, ended.error) == ("done", None)
    return workbench.experiment(job.job_id)


def url_of(run):
    return f"http://127.0.0.1:{re.search(r'--port ([0-9]+)', run['command'])[1]}"


def assert_decoding_was_judged(result):
    """Four prompts earn no pass, and may show the truncation of the CPU's FP8 kernel."""
    control, candidate = result.assess()
    assert result.obstacles(candidate.run) == []
    assert candidate.verdict.why.key in ("verdict.open", "verdict.hopeless", "verdict.degraded")
    assert list(candidate.figures.decoded.by_sent) == ["first", "again", "alone"]
    assert control.figures.decoded.astray == candidate.figures.decoded.astray == []
    assert 0 < candidate.figures.decoded.overall.kl_nats.value < 0.2
    assert control.figures.decoded.overall.kl_nats.value < 0.01
    # Every token was scored, also after its reply had left the baseline's.
    scored = result.decoded_tokens.query("sent == 'first'")
    assert len(scored) == result.outputs["token_ids"].map(len).sum()


def talk_on_the_live_page(page, url, result):
    page.goto(f"{url}/live?engine=attach&reply_tokens=8&variants={'+'.join(IN_APP)}")
    give_servers(page, map(url_of, result.run_rows))
    page.get_by_label("Message").fill("Write a story about a cat.")
    page.keyboard.press("Enter")
    expect(page.locator(".description")).to_contain_text("wrote")
    expect(page.locator(".timing").last).to_contain_text("first token in")
    written = page.locator(".live .text").all_inner_texts()
    page.reload()
    expect(page.locator(".live .text")).to_have_text(written)
    replies = wait_for(lambda: store.read("live_replies").to_dict("records"))
    assert [each["output_tokens"] for each in replies] == [8, 8]


def read_in_compare_and_the_report(page, run, folder):
    page.get_by_role("link", name="Open in Compare").click()
    settle(page)
    expect(page.locator(".kv-detail")).to_contain_text("KL at least")
    page.screenshot(path=folder / "compare.png")
    page.get_by_role("radio", name="Verdicts").click()
    page.get_by_text("Each check against its margin").click()
    expect(page.get_by_text(run["verdict_reason"])).to_be_visible()
    expect(page.get_by_test_id("stMain")).to_contain_text(f"Measured for {SMALL_MODEL}")
    expect(page.get_by_text("What each server wrote by itself")).to_be_visible()
    page.screenshot(path=folder / "verdicts.png")
    with page.expect_download() as download:
        page.get_by_role("button", name="Report").click()
    download.value.save_as(folder / "report.html")
    page.goto((folder / "report.html").as_uri())
    expect(page.locator(".kv-token").first).to_be_visible()
    for words in (run["variant"], run["verdict_reason"], run["engine_version"]):
        expect(page.locator("body")).to_contain_text(words)
    page.screenshot(path=folder / "report.png")


def test_launch_in_the_app_read_stay_warm_attach_and_cancel(page, tmp_path):
    with running_app() as url:
        in_app = launch_from_the_run_page(page, url, tmp_path)
        baseline, candidate = in_app.run_rows
        read_in_compare_and_the_report(page, candidate, tmp_path)
        talk_on_the_live_page(page, url, in_app)
    assert_decoding_was_judged(in_app)
    assert candidate["origin"] == "measured"
    assert candidate["resolved_kv_dtype"] == ("fp8" if HAS_FP8 else "fp32")

    result = workbench.run(SMALL_MODEL, PROMPTS, PAIR, max_tokens=12, **VLLM)
    wide = result.run_rows[1]
    assert [run["resolved_kv_dtype"] for run in result.run_rows] == ["bf16", "fp32"]
    # The port is in the command, so the app's baseline server was used again.
    assert result.run_rows[0]["command"] == baseline["command"]
    if HAS_FP8:
        assert 2 * wide["mean_kl_nats"] < candidate["mean_kl_nats"] < 0.1
    assert (wide["origin"], wide["kl_method"]) == ("measured", "lower_bound")
    assert wide["engine_version"].startswith("0.32.0")
    assert 8 * 2048 <= wide["kv_pool_tokens"] <= 10 * 2048
    assert "KV cache size" in wide["log"] and "--host 127.0.0.1" in wide["command"]
    assert 0 < wide["mean_kl_nats"] < 0.01

    groups = server_groups()
    assert len(groups) == 2
    workbench.run(SMALL_MODEL, ["Another prompt."], PAIR, max_tokens=2, **VLLM)
    assert server_groups() == groups

    urls = [url_of(run) for run in result.run_rows]
    assert_agrees_with_torch(urls[0], parse_variant(PAIR[0]), mean_nats=0.05, worst_nats=0.3)
    assert_agrees_with_torch(urls[1], parse_variant(PAIR[1]), mean_nats=0.001, worst_nats=0.01)

    attached = workbench.run(SMALL_MODEL, PROMPTS, PAIR, max_tokens=12, urls=urls)
    assert attached.prompts["prompt_sha256"].tolist() == result.prompts["prompt_sha256"].tolist()
    assert attached.outputs_of(attached.run_rows[1])["text"].tolist() == list(
        result.outputs_of(wide)["text"]
    )

    aliases = [urls[0], urls[0].replace("127.0.0.1", "localhost")]
    twice = workbench.run(SMALL_MODEL, PROMPTS[:2], max_tokens=2, urls=aliases)
    assert "FP8 was not in force: the server reports a BF16" in twice.run_rows[1]["verdict_reason"]

    job = jobs.submit(quality_spec(SMALL_MODEL, "writing", PAIR, max_tokens=500, **VLLM))
    wait_for(lambda: jobs.find_job(job.job_id).phase == "generate")
    jobs.cancel(job.job_id)
    assert (
        wait_for(lambda: not (now := jobs.find_job(job.job_id)).active and now).state == "cancelled"
    )
    assert gone(groups)


def test_a_failed_start_gives_its_cause_and_a_remedy():
    # Every CPU refuses a cache of 16 MiB; only some refuse an FP8 one.
    with pytest.raises(workbench.WorkbenchError, match="vLLM did not start") as failure:
        workbench.run(SMALL_MODEL, ["Hi"], ["bf16/bf16"], kv_cache_memory_bytes=2**24, **VLLM)
    assert "--max-model-len" in str(failure.value)
    assert "Engine core initialization failed" not in str(failure.value)


def test_a_killed_worker_takes_its_server_with_it():
    job = jobs.submit(quality_spec(SMALL_MODEL, ["Hi"], ["bf16/bf16"], **VLLM))
    wait_for(lambda: "EngineCore" in jobs.find_job(job.job_id).log_tail(), 600)
    groups = server_groups()
    assert len(group_members(groups[0])) >= 3
    worker().kill()
    assert gone(groups)
    assert jobs.find_job(job.job_id).state == "failed"
