"""Run by official vLLM's Python: writes vectors with its cache kernels, and reads them back.

Usage: kernel_oracle.py INPUTS.pt RESULTS.pt, with TRITON_INTERPRET=1.
"""

import sys
from types import SimpleNamespace
from typing import get_args

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from vllm.config.cache import CacheDType
from vllm.model_executor.layers.quantization.turboquant.centroids import solve_lloyd_max
from vllm.model_executor.layers.quantization.turboquant.config import TurboQuantConfig
from vllm.model_executor.layers.quantization.utils import nvfp4_emulation_utils
from vllm.utils.torch_utils import nvfp4_kv_cache_full_dim
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend
from vllm.v1.attention.backends.turboquant_attn import (
    TurboQuantAttentionBackend,
    _build_hadamard_cached,
)
from vllm.v1.attention.ops import int4_per_token_head as int4
from vllm.v1.attention.ops import mxfp4_mla
from vllm.v1.attention.ops.rocm_octave import OctaveFormat
from vllm.v1.attention.ops.triton_reshape_and_cache_flash import (
    triton_reshape_and_cache_flash_per_token_head_quant,
)
from vllm.v1.attention.ops.triton_turboquant_decode import _tq_full_dequant_kv
from vllm.v1.attention.ops.triton_turboquant_store import triton_turboquant_store
from vllm.v1.attention.ops.ultraquant.format import slot_size
from vllm.v1.kv_cache_interface import DS_MLA_STATE_CONTENT_BYTES, AttentionSpec, get_kv_quant_mode

own_cast = interpreter._convert_float


def cast(bits, source, target, rounding):
    """The interpreter's own cast to e4m3 is not a GPU's round-to-nearest-even. Torch's is."""
    if (source, target) != (tl.float32, tl.float8e4nv):
        return own_cast(bits, source, target, rounding)
    values = torch.from_numpy(np.array(bits).view(np.float32))
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8).numpy()


def per_token_head(name, key, value):
    tokens, heads, width = key.shape
    dtype = torch.int8 if name.startswith("int8") else torch.float8_e4m3fn
    caches = [torch.zeros(1, tokens, heads, width, dtype=dtype) for _ in "kv"]
    scales = [torch.zeros(1, tokens, heads) for _ in "kv"]
    triton_reshape_and_cache_flash_per_token_head_quant(
        key, value, *caches, *scales, torch.arange(tokens), get_kv_quant_mode(name)
    )
    return [c[0].float() * s[0, ..., None] for c, s in zip(caches, scales, strict=True)]


def packed_int4(key, value):
    tokens, heads, width = key.shape
    caches = [torch.zeros(1, tokens, heads, width // 2, dtype=torch.uint8) for _ in "kv"]
    scales = [torch.zeros(1, tokens, heads) for _ in "kv"]
    int4.reshape_and_cache_int4(
        key, value, *caches, torch.arange(tokens), k_scale_cache=scales[0], v_scale_cache=scales[1]
    )
    read = []
    for cache, scale in zip(caches, scales, strict=True):
        codes = torch.stack([cache[0] & 15, cache[0] >> 4], -1).flatten(-2).float()
        # The scale's last four bits hold the zero point.
        bits = scale[0, ..., None].view(torch.int32)
        rotated = (codes - (bits & 15)) * (bits & -16).view(torch.float32)
        read.append(int4.single_rht(rotated, inverse=True) / (width & -width))
    return read


def turboquant(name, key, value):
    tokens, heads, width = key.shape
    config = TurboQuantConfig.from_cache_dtype(name, width)
    levels, midpoints = solve_lloyd_max(width, config.centroid_bits)
    rotation = _build_hadamard_cached(width, "cpu")
    cache = torch.zeros(1, tokens, heads, config.slot_size_aligned, dtype=torch.uint8)
    triton_turboquant_store(
        *(key, value, cache, torch.arange(tokens), rotation, midpoints, config.key_mse_bits),
        *(config.key_packed_size, config.value_quant_bits, config.key_fp8),
    )
    keys, values = (torch.zeros(1, heads, tokens, width, dtype=torch.float16) for _ in "kv")
    _tq_full_dequant_kv[tokens, heads](
        *(cache, torch.zeros(1, 1, dtype=torch.int32), levels, keys, values),
        *(*keys.stride()[:3], *values.stride()[:3], *cache.stride()[:3], 1),
        HEAD_DIM=width,
        BLOCK_SIZE=tokens,
        NUM_KV_HEADS=heads,
        MSE_BYTES=width * config.key_mse_bits // 8,
        KPS=config.key_packed_size,
        VQB=config.value_quant_bits,
        VAL_DATA_BYTES=width * config.value_quant_bits // 8,
        MSE_BITS=config.key_mse_bits,
        KEY_FP8=int(config.key_fp8),
        BLOCK_D=width,
        NORM_CORRECTION=int(config.norm_correction),
    )
    keys = keys.float() if config.key_fp8 else keys.float() @ rotation
    return [keys[0].transpose(0, 1), values[0].float().transpose(0, 1)]


def read_back(name, key, value, scale):
    if name.startswith("turboquant"):
        return turboquant(name, key, value)
    if name == "nvfp4":
        reference = nvfp4_emulation_utils.ref_nvfp4_quant_dequant
        inverse = torch.tensor(1 / scale)
        return [reference(each.flatten(0, 1), inverse, 16).view_as(each) for each in (key, value)]
    return packed_int4(key, value) if name.startswith("int4") else per_token_head(name, key, value)


def head_bytes(name, width):
    if name == "ultraquant_4bit":
        return slot_size(width)
    if name.startswith("octave"):
        return OctaveFormat.from_cache_dtype(name, width, rope_dim=width).slot_bytes
    if name.endswith("_mla"):
        return DS_MLA_STATE_CONTENT_BYTES.get(name) or mxfp4_mla.row_bytes(width)
    if name.startswith("nvfp4"):
        return 2 * nvfp4_kv_cache_full_dim(width)
    spec = AttentionSpec(
        block_size=1,
        num_kv_heads=1,
        head_size=width,
        dtype=torch.uint8,
        kv_quant_mode=get_kv_quant_mode(name),
    )
    backend = TurboQuantAttentionBackend if "turboquant" in name else TritonAttentionBackend
    return backend.customize_spec(spec).page_size_bytes


def boundary(count):
    text = SimpleNamespace(num_hidden_layers=count)
    model = SimpleNamespace(is_hybrid=False, hf_text_config=text)
    return [*map(int, TurboQuantConfig.get_boundary_skip_layers(model))]


if __name__ == "__main__":
    interpreter._convert_float = cast
    asked = torch.load(sys.argv[1])
    results = {
        "dtypes": list(get_args(CacheDType)),
        "boundaries": [boundary(count) for count in range(1, 9)],
        "read": [read_back(*case) for case in asked["vectors"]],
        "head_bytes": [head_bytes(*case) for case in asked["sizes"]],
    }
    torch.save(results, sys.argv[2])
