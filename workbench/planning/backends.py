"""The attention backend that vLLM picks. Source: its platforms/cuda.py."""

from workbench import releases
from workbench.catalog import Gpu, Model
from workbench.releases import Version

PLAIN_KV_DTYPES = ("auto", "bfloat16", "float16", "float32", "bf16", "fp16", "fp32")


def generation(gpu: Gpu) -> int:
    """The major compute capability. An unknown card is planned as Ampere or Ada."""
    return int(gpu.compute_capability or 8)


def default_backend(gpu: Gpu, kv_dtype: str, version: Version, model: Model | None = None) -> str:
    quantized, major = kv_dtype not in PLAIN_KV_DTYPES, generation(gpu)
    if model and model.has_latent_attention:
        if model.architecture.latent.index_topk:
            return "FLASHINFER_MLA_SPARSE" if major == 10 and quantized else "FLASHMLA_SPARSE"
        hopper = "FLASHMLA" if quantized else "FLASH_ATTN_MLA"
        return {9: hopper, 10: "FLASHINFER_MLA"}.get(major, "TRITON_MLA")
    if gpu.vendor != "nvidia" or major < 8 or kv_dtype.endswith("per_token_head"):
        return "TRITON_ATTN"
    family = model.architecture.family if model else ""
    if model and family in ("gemma3", "gemma4") and model.architecture.towers:
        return "TRITON_ATTN"  # image tokens attend in both directions
    if major == 10:
        return "FLASHINFER"
    if major == 9 and kv_dtype != "fp8_e5m2":
        return "FLASH_ATTN"
    if family == "gpt_oss":
        return "TRITON_ATTN"  # FlashAttention 2 has no attention sinks
    if not quantized:
        return "FLASH_ATTN"
    return "FLASHINFER" if version >= releases.BACKEND_FLAG else "TRITON_ATTN"
