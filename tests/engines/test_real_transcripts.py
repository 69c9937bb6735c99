"""An agent's transcript on a real vLLM server: its cost at /metrics, its parser, its sampling."""

import re

import pytest

import workbench
from tests.support import SMALL_MODEL, cpu_vllm_environment
from workbench import jobs
from workbench.engines.vllm.client import Client

pytestmark = pytest.mark.slow
DEPTHS = "0+0.2+0.4+0.6+0.8+1"
VLLM = {"engine": "vllm", "enforce_eager": True, "tool_call_parser": "hermes", "max_tokens": 4}


def computed_tokens(client):
    totals = {sample.name: sample.value for sample in client.metrics()}
    return totals["vllm:prompt_tokens_total"] - totals["vllm:prefix_cache_hits_total"]


def test_a_transcript_is_read_at_most_three_times_for_each_variant(home, cpu_vllm, monkeypatch):
    for name, value in cpu_vllm_environment(cpu_vllm).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    try:
        first = workbench.run(SMALL_MODEL, "agent,lengths=800,depths=0+1", ["bf16/bf16"], **VLLM)
        command = first.run_rows[0]["command"]
        assert "--enable-auto-tool-choice --tool-call-parser hermes" in command
        assert first.run_rows[0]["prefix_caching"]
        assert first.outputs["call_fault"].notna().all()
        client = Client(f"http://127.0.0.1:{re.search(r'--port ([0-9]+)', command)[1]}")

        def run(prompts, variants, **options):
            before, urls = computed_tokens(client), [client.url] * variants
            result = workbench.run(
                SMALL_MODEL, prompts, ["bf16/bf16"] * variants, urls=urls, **options
            )
            return result, computed_tokens(client) - before

        agent = f"agent,lengths=1536,depths={DEPTHS}"
        result, baseline_tokens = run(agent, 1, max_tokens=4)
        length_tokens = result.tokens["context_tokens"].max() + 1
        print(
            f"{baseline_tokens / length_tokens:.2f} times {length_tokens} tokens for the baseline"
        )
        # The baseline also scores its control, so no other variant costs more.
        assert 2 * length_tokens <= baseline_tokens <= 3 * length_tokens

        sampled, _ = run(["Name a colour."], 2, max_tokens=6, temperature=1, samples=3)
        texts = [sampled.outputs_of(each)["text"].tolist() for each in sampled.run_rows]
        assert len(set(texts[0])) > 1
        assert set(sampled.runs["kl_method"]) == {"estimate"}
        assert sampled.run_rows[1]["mean_kl_nats"] < 0.1
    finally:
        jobs.release()
