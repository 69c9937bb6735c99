"""What passes vLLM's selector and a backend's constructor, and then fails in its first kernel.

The backend table cannot hold these, since only a GPU runs a kernel.

They were read from the source. For 0.22 to 0.25, FlashInfer's limit on wide heads is inferred from
later builds.
"""

from workbench.catalog import Gpu
from workbench.catalog.backend_table import Need
from workbench.core import notes, releases
from workbench.core.dtypes import is_fp8
from workbench.core.notes import Note
from workbench.core.releases import Version


def kernel_failure(backend: str, need: Need, gpu: Gpu, version: Version) -> Note | None:
    major = int(gpu.compute_capability or 8)
    if backend.startswith("TRITON") and is_fp8(need.kv_dtype) and not gpu.has_fp8:
        return notes.stop(
            "fp8_backend.triton",
            "The {gpu} has no FP8 arithmetic, which Triton needs for an FP8 cache: it fails with "
            "“type fp8e4nv not supported”.",
            gpu=gpu.name,
        )
    # Source: `_fa2_head_dim_nvcc_flags` in the FlashInfer that each release requires.
    wide = backend == "FLASHINFER" and need.head_size > 256 and major < 10
    no_fp8 = is_fp8(need.kv_dtype) and version < releases.FLASHINFER_WIDE_FP8
    none_at_all = releases.FLASHINFER_WIDE_HEADS_OFF <= version < releases.FLASHINFER_WIDE_HEADS
    if wide and (no_fp8 or none_at_all):
        return notes.stop(
            "no_backend.wide_heads",
            "The FlashInfer of vLLM {version} has no {kernel} for heads of {size} on the {gpu}.",
            version=version,
            kernel="FP8 kernel" if no_fp8 else "kernel",
            size=need.head_size,
            gpu=gpu.name,
        )
    # Source: the assertion in v1/attention/ops/triton_reshape_and_cache_flash.py.
    triton = backend == "TRITON_ATTN" and version < releases.TRITON_TAKES_BFLOAT16
    old = version < releases.BACKEND_FLAG and major != 9
    if need.kv_dtype == "bfloat16" and (triton or old):
        return notes.stop(
            "bfloat16_rejected",
            "vLLM {version} rejects --kv-cache-dtype bfloat16 with {backend} on this GPU, though "
            "auto gives the same cache.",
            version=version,
            backend=backend,
        )
    return None
