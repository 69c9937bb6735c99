"""The size of each cache dtype, and where vLLM refuses it."""

import json
import os
import subprocess
from itertools import product

import pytest

import workbench
from tests.support import ROOT
from workbench import catalog
from workbench.core.dtypes import KV_DTYPES
from workbench.core.flags import VllmFlags
from workbench.core.releases import parse_version
from workbench.core.variants import parse_variant
from workbench.memory.backends import default_backend
from workbench.memory.dtype_support import dtype_refusals
from workbench.memory.refusals import refusals

LLAMA, TURBO = "Llama-3.1-8B-Instruct", "turboquant_4bit_nc"


def causes(model, gpu, version="0.35", **flags):
    given = catalog.load_model(model), catalog.find_gpu(gpu), VllmFlags(**flags)
    return dtype_refusals(*given, parse_version(version))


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
        (LLAMA, "H100", TURBO, {"version": "0.11.2"}, "release"),
        (LLAMA, "H100", "int4_per_token_head", {"version": "0.20.1"}, "release"),
        # Nobody read the releases between 0.20 and 0.32.
        (LLAMA, "H100", "int4_per_token_head", {"version": "0.27"}, None),
        (LLAMA, "H100", "octave_k3v4", {}, "vendor"),
        (LLAMA, "H100", "fp8_inc", {}, "vendor"),
        (LLAMA, "H100", "int8_per_token_head", {"attention_backend": "FLASHINFER"}, "backend"),
        (LLAMA, "H100", TURBO, {"attention_backend": "TURBOQUANT"}, "edges"),
        ("Qwen3.6-27B", "H100", TURBO, {"attention_backend": "TURBOQUANT"}, None),
        ("GLM-5.1-NVFP4", "H200", "nvfp4_ds_mla", {}, "blackwell"),
        ("GLM-5.1-NVFP4", "B200", "nvfp4_ds_mla", {}, None),
        ("DeepSeek-V2-Lite", "H100", "fp8_ds_mla", {}, "sparse"),
        ("DeepSeek-V2-Lite", "H100", TURBO, {}, "latent"),
        ("gpt-oss-20b", "H100", TURBO, {}, "sinks"),
        ("gemma-3-27b-it", "H100", TURBO, {}, "windows"),
        (
            "gemma-3-27b-it",
            "H100",
            TURBO,
            {"kv_cache_dtype_skip_layers": "sliding_window"},
            "images",
        ),
    ],
)
def test_a_refusal_names_the_dtype_and_the_cause(model, gpu, name, options, cause):
    found = causes(model, gpu, kv_cache_dtype=name, **options)
    assert [note.key for note in found] == ([f"kv_dtype.{cause}"] if cause else [])
    assert all(name in note.text for note in found)


SHAPES = {
    LLAMA: {"type": "llama", "head_size": 128},
    "SmolLM2-135M-Instruct": {"type": "llama", "head_size": 64},
    "gpt-oss-20b": {"type": "gpt_oss", "head_size": 64, "sinks": True, "windows": True},
    "gemma-3-27b-it": {"type": "gemma3", "head_size": 128, "images": True, "windows": True},
}
# For INT4, Triton's constructor also puts the rotation's signs on the GPU.
WITHOUT_A_DEVICE = """
import runpy, sys, torch
from unittest.mock import MagicMock
sys.modules["vllm.v1.attention.ops.int4_per_token_head"] = MagicMock()
torch.accelerator.current_device_index = lambda: 0
runpy.run_path(sys.argv[1])
"""
CARDS = ("RTX 3090", "RTX 4090", "H100", "B200", "RTX 5090")


@pytest.mark.slow
def test_support_is_that_of_vllms_selector(official_vllm):
    names = [
        name
        for name, row in KV_DTYPES.items()
        if (row.backend or row.vendor) and not row.sparse_latent
    ]
    backends = (None, "FLASH_ATTN", "FLASHINFER", "TRITON_ATTN")
    ours, questions, version = {}, [], parse_version("0.35")
    for case in product(SHAPES, CARDS, names, backends):
        model, gpu = catalog.load_model(case[0]), catalog.find_gpu(case[1])
        name, backend = case[2:]
        given = model, gpu, VllmFlags(kv_cache_dtype=name, attention_backend=backend), version
        refused = refusals(*given) or dtype_refusals(*given)
        ours[case] = None if refused else backend or default_backend(gpu, name, version, model)
        words = ["serve", "model", "--dtype", "bfloat16", "--kv-cache-dtype", name]
        words += ["--gpu-memory-utilization", "0.9"]
        questions.append(
            {
                "words": words + (["--attention-backend", backend] if backend else []),
                "model": SHAPES[case[0]],
                "capability": divmod(round(gpu.compute_capability * 10), 10),
                "total_gib": 80,
                "others_gib": 0,
            }
        )
    done = subprocess.run(
        [official_vllm, "-c", WITHOUT_A_DEVICE, ROOT / "tests/engines/launch_oracle.py"],
        input=json.dumps(questions),
        capture_output=True,
        text=True,
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"},
    )
    assert done.returncode == 0, done.stderr[-3000:]
    answers = dict(zip(ours, json.loads(done.stdout.splitlines()[-1]), strict=True))
    apart = {
        case: answer for case, answer in answers.items() if answer.get("backend") != ours[case]
    }
    assert not apart, "\n".join(f"{case}: {answer}"[:300] for case, answer in apart.items())
    assert ours[LLAMA, "RTX 3090", "nvfp4", None] == "FLASHINFER"
