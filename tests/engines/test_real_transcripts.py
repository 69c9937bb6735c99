"""An agent's transcript on a real vLLM server: its cost at /metrics, its parser, its sampling."""

import re

import pytest

import workbench
from tests.support import SMALL_MODEL, cpu_vllm_environment
from workbench import jobs
from workbench.engines.vllm.client import Client

pytestmark = pytest.mark.slow
AGENT = "agent,lengths=1400,depths=0+0.25+0.5+0.75+1"
# Without AVX-512, a CPU reads a prompt many times faster in float32 than in BF16.
WIDE = "fp32/fp32"
VLLM = {"engine": "vllm", "enforce_eager": True, "tool_call_parser": "hermes", "max_tokens": 2}


def computed_tokens(client):
    totals = {sample.name: sample.value for sample in client.metrics()}
    return totals["vllm:prompt_tokens_total"] - totals["vllm:prefix_cache_hits_total"]


def test_a_transcript_is_read_at_most_three_times_for_each_variant(home, cpu_vllm, monkeypatch):
    for name, value in cpu_vllm_environment(cpu_vllm).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    try:
        result = workbench.run(SMALL_MODEL, AGENT, [WIDE], **VLLM)
        (run,) = result.run_rows
        assert "--enable-auto-tool-choice --tool-call-parser hermes" in run["command"]
        assert run["prefix_caching"] and result.outputs["call_fault"].notna().all()
        client = Client(f"http://127.0.0.1:{re.search(r'--port ([0-9]+)', run['command'])[1]}")
        length_tokens = result.tokens["context_tokens"].max() + 1
        times = computed_tokens(client) / length_tokens
        print(f"The baseline computed {times:.2f} times the transcript's {length_tokens} tokens.")
        # The baseline also scores its control, so no other variant costs more.
        assert 2 <= times <= 3

        options = {"urls": [client.url] * 2, "max_tokens": 6, "temperature": 1, "samples": 3}
        sampled = workbench.run(SMALL_MODEL, ["Tell a story."], [WIDE] * 2, **options)
        texts = [sampled.outputs_of(each)["text"].tolist() for each in sampled.run_rows]
        assert len(set(texts[0])) > 1 and texts[0] == texts[1]
        assert set(sampled.runs["kl_method"]) == {"estimate"}
        assert sampled.run_rows[1]["mean_kl_nats"] < 0.001
    finally:
        jobs.release()
