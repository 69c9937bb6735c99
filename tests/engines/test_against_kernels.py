"""Emulations and packed sizes against official vLLM 0.36, with Triton's interpreter for a GPU."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

from workbench.catalog import Layer
from workbench.core.dtypes import KV_DTYPES, find_dtype
from workbench.engines.torch.rounding import format_of
from workbench.memory.layers import token_bytes

TURBOQUANT = [name for name in KV_DTYPES if name.startswith("turboquant")]
PER_HEAD = [name for name in KV_DTYPES if name.endswith("per_token_head")]
# The dtype, the head size and the layer's scale.
CASES = [(name, width, 1.0) for name in (*PER_HEAD, *TURBOQUANT, "nvfp4") for width in (64, 128)]
CASES += [("int4_per_token_head", 96, 1.0), ("nvfp4", 128, 2**-8)]
SIZES = [
    (name, width)
    for name, row in KV_DTYPES.items()
    for width in ((576,) if row.sparse_latent else (64, 128, 256))
    if not (row.plain or row.recipe)
]
SIZES += [(name, width) for name in TURBOQUANT for width in (72, 96)]


def layer_for(name, width):
    if KV_DTYPES[name].sparse_latent:
        return Layer("latent", kv_heads=1, head_dim=width)
    return Layer("full", kv_heads=1, head_dim=width, value_dim=width)


def vectors(width, seed):
    """Tokens of very different sizes, with one channel that stands out as it does in real keys."""
    drawn = torch.randn(8, 2, width, generator=torch.Generator().manual_seed(seed))
    drawn[..., 3] *= 8
    return drawn * torch.logspace(-2, 1, 8)[:, None, None]


@pytest.mark.slow
def test_emulations_and_sizes_are_those_of_vllm(official_vllm, tmp_path):
    cases = [(name, vectors(width, 0), vectors(width, 1), scale) for name, width, scale in CASES]
    files = [tmp_path / "inputs.pt", tmp_path / "results.pt"]
    torch.save({"vectors": cases, "sizes": SIZES}, files[0])
    on_cpu = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu"}
    script = Path(__file__).with_name("kernel_oracle.py")
    subprocess.run([official_vllm, script, *files], env=os.environ | on_cpu, check=True)
    theirs = torch.load(files[1])

    assert [name for name in theirs["dtypes"] if not find_dtype(name)] == ["auto"]
    sizes = {(name, width): token_bytes(layer_for(name, width), 1, name) for name, width in SIZES}
    assert sizes == dict(zip(SIZES, theirs["head_bytes"], strict=True))
    for name in (*TURBOQUANT, "ultraquant_4bit"):
        edges = [sorted(KV_DTYPES[name].skipped_layers(count, False)) for count in range(1, 9)]
        assert edges == theirs["boundaries"]
    apart = {}
    for (name, *given, scale), read in zip(cases, theirs["read"], strict=True):
        for part, exact, expected in zip("kv", given, read, strict=True):
            ours = format_of(KV_DTYPES[name], part).read_back(exact, scale, "nearest")
            gap = (ours - expected).norm(dim=-1) / (exact - expected).norm(dim=-1)
            apart[name, exact.shape[-1], scale, part] = gap.max().item()
    # As a share of each vector's rounding error. TurboQuant's reader rounds to float16.
    limits = {case: 0.01 if case[0] in TURBOQUANT else 0.001 for case in apart}
    assert {case: gap for case, gap in apart.items() if not gap < limits[case]} == {}
