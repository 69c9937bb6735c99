"""Caches that a replay does not read, and what is asked of running servers before the work."""

import pytest

from tests.engines.machines import host, launcher, launches_of
from tests.engines.toy_server import Toy, compare
from workbench import catalog
from workbench.core.errors import WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.prompt import Prompt
from workbench.core.variants import parse_variants
from workbench.engines.vllm.session import scoring_of


@pytest.mark.parametrize(
    ("variant", "scored_by"),
    [
        ("bf16/turboquant_4bit_nc", "decode"),
        ("bf16/ultraquant_4bit", "decode"),
        ("bf16/octave_k3v4", "decode"),
        ("bf16/fp8,backend=ROCM_AITER_FA", "decode"),
        ("fp8/bf16,backend=ROCM_AITER_FA", "replay"),
        ("bf16/fp8", "replay"),
        ("bf16/nvfp4", "replay"),
    ],
)
def test_a_cache_that_prefill_skips_is_scored_by_decoding(variant, scored_by):
    variants = parse_variants(["bf16/bf16", variant])
    for model in (catalog.load_model("Qwen/Qwen3-0.6B"), None):
        assert scoring_of(model, variants)[0] == scored_by


@pytest.mark.parametrize("declared", ["bf16/turboquant_4bit_nc", "bf16/fp8"])
def test_a_turboquant_server_is_never_replayed(declared):
    def metrics(path, body, handler):
        line = 'vllm:cache_config_info{cache_dtype="turboquant_4bit_nc"} 1.0\n'
        return path == "/metrics" and handler.reply(200, line)

    toys = Toy(), Toy(fault=metrics)
    result = compare(*toys, variants=["bf16/bf16", declared], prompts=["One.", "Two."])
    assert set(result.runs["scored_by"]) == {"decode"}
    assert not any("prompt_logprobs" in body for toy in toys for _, body in toy.requests)
    assert any("turboquant_4bit_nc, vLLM's replay" in each for each in result.warnings)


def test_a_server_without_a_tool_parser_fails_before_the_baseline_runs():
    def no_parser(path, body, handler):
        refusal = '{"error": {"message": "requires --enable-auto-tool-choice"}}'
        return path == "/v1/chat/completions" and handler.reply(400, refusal)

    prompt = Prompt(
        messages=[{"role": "user", "content": "Ring the bell."}],
        tools=[{"type": "function", "function": {"name": "ring"}}],
        task="tool_call",
        expected="ring",
    )
    baseline = Toy()
    with pytest.raises(WorkbenchError, match="enable-auto-tool-choice"):
        compare(baseline, Toy(fault=no_parser), prompts=[prompt], chat_completions=True)
    assert not baseline.count("/v1/completions", max_tokens=24)


@pytest.mark.parametrize(("carried", "planned"), [(None, True), ("--enable-lora", False)])
def test_a_launch_with_unplanned_flags_is_left_to_size_itself(carried, planned):
    made = launcher(host("H100"), flags=VllmFlags(unplanned_args=carried))
    launch = launches_of(made)[0]
    assert bool(made.plan(launch)) == bool(launch.sizing.kv_cache_memory_bytes) == planned
