"""The size of each cache dtype, and where vLLM refuses it."""

import pytest

import workbench
from workbench import catalog
from workbench.core.dtypes import KV_DTYPES
from workbench.core.flags import VllmFlags
from workbench.core.releases import parse_version
from workbench.core.variants import parse_variant
from workbench.memory.backend_refusals import backend_refusal
from workbench.memory.layers import cache_layers

LLAMA, TURBO = "Llama-3.1-8B-Instruct", "turboquant_4bit_nc"


def cause_of(model, gpu, version="0.36", **flags):
    given = catalog.load_model(model), catalog.find_gpu(gpu), VllmFlags(**flags)
    return backend_refusal(*given, parse_version(version))


@pytest.mark.parametrize("name", KV_DTYPES)
def test_every_dtype_is_a_variant_and_has_a_size(name):
    model = "GLM-5.1-NVFP4" if KV_DTYPES[name].sparse_latent else LLAMA
    assert parse_variant(f"bf16/{name}").kv_dtype.name == name
    size, plain = (
        workbench.plan(model, "B200", kv_cache_dtype=each).kv_bytes_per_token
        for each in (name, "bfloat16")
    )
    assert (0 < size < plain) != KV_DTYPES[name].plain


def test_turboquant_leaves_four_layers_in_16_bits_except_in_a_hybrid():
    dense = workbench.plan(LLAMA, "H100", kv_cache_dtype=TURBO)
    assert dense.kv_bytes_per_token == 8 * (28 * 134 + 4 * 512)
    assert dense.layout.stage_block_bytes == (dense.layout.block_size * dense.kv_bytes_per_token,)
    hybrid = workbench.plan("Qwen3.6-27B", "H100", kv_cache_dtype=TURBO)
    assert hybrid.kv_bytes_per_token == 16 * 4 * 262


@pytest.mark.parametrize(
    ("model", "gpu", "name", "options", "cause"),
    [
        (LLAMA, "RTX 3090", "nvfp4", {}, None),
        (LLAMA, "H100", TURBO, {"version": "0.11.2"}, "Upgrade to 0.20.0"),
        (LLAMA, "H100", "int4_per_token_head", {"version": "0.20.1"}, "has no"),
        (LLAMA, "H100", "int4_per_token_head", {"version": "0.27"}, None),
        (LLAMA, "H100", "octave_k3v4", {}, "only on AMD"),
        (LLAMA, "H100", "fp8_inc", {}, "only on Intel"),
        (
            LLAMA,
            "H100",
            "int8_per_token_head",
            {"attention_backend": "FLASHINFER"},
            "Leave --attention-backend out",
        ),
        (LLAMA, "H100", TURBO, {"attention_backend": "TURBOQUANT"}, "stay in 16 bits"),
        ("Qwen3.6-27B", "H100", TURBO, {"attention_backend": "TURBOQUANT"}, None),
        ("GLM-5.1-NVFP4", "H200", "nvfp4_ds_mla", {}, "no attention backend"),
        ("GLM-5.1-NVFP4", "B200", "nvfp4_ds_mla", {}, None),
        ("DeepSeek-V2-Lite", "H100", "fp8_ds_mla", {}, "is for sparse"),
        ("DeepSeek-V2-Lite", "H100", TURBO, {}, "latent attention"),
        ("gpt-oss-20b", "H100", TURBO, {}, "attention sinks"),
        ("gemma-2-9b", "H100", TURBO, {}, "a sliding window"),
        ("gemma-2-9b", "H100", TURBO, {"kv_cache_dtype_skip_layers": "sliding_window"}, None),
        (
            "gemma-3-27b-it",
            "H100",
            TURBO,
            {"kv_cache_dtype_skip_layers": "sliding_window"},
            "image",
        ),
        ("gemma-2-9b", "B200", "nvfp4_swa_fp8", {}, None),
        ("gemma-2-9b", "B200", "nvfp4_swa_fp8", {"version": "0.35"}, "Upgrade to 0.36.0"),
    ],
)
def test_a_refusal_names_the_cause(model, gpu, name, options, cause):
    found = cause_of(model, gpu, kv_cache_dtype=name, **options)
    assert cause in found.text if cause else found is None


def test_a_recipe_keeps_sliding_layers_in_fp8():
    plan = workbench.plan("gemma-2-9b", "B200", kv_cache_dtype="nvfp4_swa_fp8", vllm_version="0.36")
    sizes = {(cache.kind, cache.bytes_per_token) for cache in cache_layers(plan.setup)}
    assert sizes == {("full", 8 * 512 * 9 // 16), ("sliding", 8 * 512)}
