"""Settings that vLLM refuses, however much memory is left for the cache."""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import PLAIN_DTYPES, find_dtype, is_fp8
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backends import default_backend, generation, reads_nvfp4
from workbench.memory.settings import (
    NO_FLOAT16_FAMILIES,
    resolve_dtype,
    resolve_kv_dtype,
)

_VOCABULARY_STEP = 64


def refusals(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> list[Note]:
    found = [*_shape(model, flags), *_release(flags, version), *_dtypes(model, gpu, flags, version)]
    return found + (backend_refusals(model, gpu, flags, version) if gpu else [])


def backend_refusals(
    model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version
) -> list[Note]:
    """Those that another attention backend might not meet."""
    return list(_backend(model, gpu, flags, version)) if gpu.vendor == "nvidia" else []


def valid_tensor_parallel_sizes(model: Model) -> list[int]:
    return [size for size in range(1, 65) if not _indivisible(model, size)]


def _indivisible(model: Model, tp: int) -> Note | None:
    """What this many GPUs cannot share out, or nothing."""
    shape = model.architecture
    kv_heads = 1 if model.has_latent_attention else shape.attention.kv_heads
    if shape.attention.heads % tp:
        return notes.info("indivisible.heads", count=shape.attention.heads)
    if kv_heads and max(kv_heads, tp) % min(kv_heads, tp):
        return notes.info("indivisible.kv_heads", count=kv_heads)
    if shape.state.heads % tp:
        return notes.info("indivisible.state_heads", count=shape.state.heads)
    if -(-shape.vocab_size // _VOCABULARY_STEP) * _VOCABULARY_STEP % tp:
        return notes.info("indivisible.vocabulary", count=shape.vocab_size)
    return notes.info("indivisible.mlp", count=shape.mlp_size) if shape.mlp_size % tp else None


def _shape(model: Model, flags: VllmFlags) -> Iterator[Note]:
    tp, pp = flags.tensor_parallel_size or 1, flags.pipeline_parallel_size or 1
    if what := _indivisible(model, tp):
        sizes = tuple(valid_tensor_parallel_sizes(model))
        yield notes.stop("tensor_parallel", tp=tp, what=what, sizes=sizes)
    if pp > len(model.layers):
        yield notes.stop("pipeline_parallel", pp=pp)
    if model.architecture.length_is_limit and (flags.max_model_len or 0) > model.max_model_len:
        yield notes.stop(
            "context_limit", tokens=flags.max_model_len, limit_tokens=model.max_model_len
        )
    if (flags.max_num_seqs or 0) > (flags.max_num_batched_tokens or flags.max_num_seqs or 0):
        yield notes.stop("batch_limits")


def _release(flags: VllmFlags, version: Version) -> Iterator[Note]:
    for name in flags.unknown_to(version):
        yield notes.stop("unknown_flag", version=version, flag=option(name))


def _dtypes(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> Iterator[Note]:
    dtype, asked = resolve_dtype(model, gpu, flags), flags.kv_cache_dtype
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    if asked == "float32" or (asked in PLAIN_DTYPES.values() and asked != dtype):
        yield notes.stop("kv_mismatch", asked=asked, dtype=dtype)
    fp8_weights = model.checkpoint_quantization == "fp8" or (
        flags.online_fp8 and version < releases.E5M2_WITH_ONLINE_FP8
    )
    if kv_dtype == "fp8_e5m2" and fp8_weights:
        yield notes.stop("e5m2.refused")
    if dtype == "float16" and model.architecture.family in NO_FLOAT16_FAMILIES:
        yield notes.stop("no_float16")
    if model.checkpoint_quantization == "mxfp4" and dtype != "bfloat16":
        yield notes.stop("mxfp4")
    if gpu is None or gpu.vendor != "nvidia":
        return
    if dtype == "bfloat16" and not gpu.has_bf16:
        yield notes.stop("no_bfloat16", gpu=gpu.name)


def _backend(model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Note]:
    asked, vision = flags.kv_cache_dtype, not flags.language_model_only
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version) if model else asked or "auto"
    backend = flags.attention_backend or default_backend(gpu, kv_dtype, version, model, vision)
    hopper = generation(gpu) == 9
    old = version < releases.BACKEND_FLAG and not hopper
    triton = backend == "TRITON_ATTN" and version < releases.TRITON_TAKES_BFLOAT16
    if asked == "bfloat16" == kv_dtype and (old or triton):
        yield notes.stop("bfloat16_rejected", version=version, backend=backend)
    row = find_dtype(kv_dtype)
    nvfp4 = row and row.encoding == "nvfp4" and not row.latent_row_bytes
    if row and nvfp4 and version >= releases.NVFP4_CACHE_LIMITS:
        if model and model.has_latent_attention:
            yield notes.stop("nvfp4_backend.latent", kv_dtype=kv_dtype)
        elif not reads_nvfp4(gpu, row, model):
            yield notes.stop("nvfp4_backend.unread", kv_dtype=kv_dtype, gpu=gpu.name)
    if not is_fp8(kv_dtype):
        return
    if backend.startswith("TRITON") and not gpu.has_fp8:
        yield notes.stop("fp8_backend.triton", gpu=gpu.name)
    flash_reads_fp8 = hopper or (
        generation(gpu) == 10 and version >= releases.FLASH_ATTENTION_4_READS_FP8
    )
    if backend == "FLASH_ATTN" and (kv_dtype == "fp8_e5m2" or not flash_reads_fp8):
        yield notes.stop("fp8_backend.flash_attention", kv_dtype=kv_dtype)
