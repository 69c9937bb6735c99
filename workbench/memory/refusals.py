"""Settings that vLLM refuses, however much memory is left for the cache."""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.flags import VllmFlags, option
from workbench.core.releases import Version
from workbench.memory.advice import Advice
from workbench.memory.backends import PLAIN_KV_DTYPES, default_backend, generation
from workbench.memory.settings import (
    DTYPE_BYTES,
    NO_FLOAT16_FAMILIES,
    resolve_dtype,
    resolve_kv_dtype,
)

_VOCABULARY_STEP = 64


def refusals(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> list[Advice]:
    found = [*_shape(model, flags), *_release(flags, version), *_dtypes(model, gpu, flags, version)]
    stopping = [Advice(code, text, stops=True) for code, text in found]
    return stopping + (backend_refusals(model, gpu, flags, version) if gpu else [])


def backend_refusals(
    model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version
) -> list[Advice]:
    """Those that another attention backend might not meet."""
    found = _backend(model, gpu, flags, version) if gpu.vendor == "nvidia" else ()
    return [Advice(code, text, stops=True) for code, text in found]


def valid_tensor_parallel_sizes(model: Model) -> list[int]:
    return [size for size in range(1, 65) if not _indivisible(model, size)]


def _indivisible(model: Model, tp: int) -> str:
    """What this many GPUs cannot share out, or nothing."""
    shape = model.architecture
    kv_heads = 1 if model.has_latent_attention else shape.attention.kv_heads
    if shape.attention.heads % tp:
        return f"{shape.attention.heads} attention heads"
    if kv_heads and max(kv_heads, tp) % min(kv_heads, tp):
        return f"{kv_heads} KV heads"
    if shape.state.heads % tp:
        return f"{shape.state.heads} state heads"
    if -(-shape.vocab_size // _VOCABULARY_STEP) * _VOCABULARY_STEP % tp:
        return f"vocabulary of {shape.vocab_size:,}"
    return f"MLP width of {shape.mlp_size:,}" if shape.mlp_size % tp else ""


def _shape(model: Model, flags: VllmFlags) -> Iterator[tuple[str, str]]:
    tp, pp = flags.tensor_parallel_size or 1, flags.pipeline_parallel_size or 1
    if what := _indivisible(model, tp):
        sizes = ", ".join(map(str, valid_tensor_parallel_sizes(model)))
        yield (
            "tensor_parallel",
            f"A tensor-parallel size of {tp} is invalid: it does not divide the model's {what}. "
            f"Valid sizes are {sizes}. Pipeline parallelism takes any number of GPUs.",
        )
    if pp > len(model.layers):
        yield "pipeline_parallel", f"{pp} pipeline stages are more than the model has layers."
    if model.architecture.length_is_limit and (flags.max_model_len or 0) > model.max_model_len:
        yield (
            "context_limit",
            f"--max-model-len {flags.max_model_len} is beyond the model's limit of "
            f"{model.max_model_len:,} tokens. Lower it, or extend the model with rope scaling.",
        )
    if (flags.max_num_seqs or 0) > (flags.max_num_batched_tokens or flags.max_num_seqs or 0):
        yield "batch_limits", "--max-num-batched-tokens must be at least --max-num-seqs."


def _release(flags: VllmFlags, version: Version) -> Iterator[tuple[str, str]]:
    for name in flags.unknown_to(version):
        yield "unknown_flag", f"vLLM {version} has no {option(name)} flag."


def _dtypes(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Iterator[tuple[str, str]]:
    dtype, asked = resolve_dtype(model, gpu, flags), flags.kv_cache_dtype
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    if asked == "float32" or (asked in DTYPE_BYTES and asked != dtype):
        yield "kv_mismatch", f"vLLM refuses a {asked} cache under a {dtype} model. Use auto."
    fp8_weights = model.checkpoint_quantization == "fp8" or (
        flags.online_fp8 and version < releases.E5M2_WITH_ONLINE_FP8
    )
    if kv_dtype == "fp8_e5m2" and fp8_weights:
        yield "e5m2", "vLLM refuses an fp8_e5m2 cache with FP8 weights. Use fp8."
    if dtype == "float16" and model.architecture.family in NO_FLOAT16_FAMILIES:
        yield (
            "no_float16",
            "vLLM refuses float16 for this model, which overflows in it. Use bfloat16, or float32 "
            "on a card without it.",
        )
    if model.checkpoint_quantization == "mxfp4" and dtype != "bfloat16":
        yield "mxfp4", "MXFP4 weights need bfloat16, and so an Ampere card or a newer one."
    if gpu is None or gpu.vendor != "nvidia":
        return
    if dtype == "bfloat16" and not gpu.has_bf16:
        yield "no_bfloat16", f"The {gpu.name} has no bfloat16 arithmetic. Use --dtype float16."


def _backend(
    model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version
) -> Iterator[tuple[str, str]]:
    asked, vision = flags.kv_cache_dtype, not flags.language_model_only
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version) if model else asked or "auto"
    backend = flags.attention_backend or default_backend(gpu, kv_dtype, version, model, vision)
    hopper = generation(gpu) == 9
    old = version < releases.BACKEND_FLAG and not hopper
    triton = backend == "TRITON_ATTN" and version < releases.TRITON_TAKES_BFLOAT16
    if asked == "bfloat16" == kv_dtype and (old or triton):
        yield (
            "bfloat16_rejected",
            f"vLLM {version} rejects --kv-cache-dtype bfloat16 with {backend} on this GPU. "
            "Use auto, which gives the same cache.",
        )
    if kv_dtype in PLAIN_KV_DTYPES or not kv_dtype.startswith("fp8"):
        return
    if backend.startswith("TRITON") and not gpu.has_fp8:
        yield (
            "fp8_backend",
            f"The {gpu.name} has no FP8 arithmetic, which Triton needs for an FP8 cache: "
            "it fails with “type fp8e4nv not supported”. Keep a 16-bit cache, or where the card "
            "and model allow it, use FlashInfer on a recent release.",
        )
    flash_reads_fp8 = hopper or (
        generation(gpu) == 10 and version >= releases.FLASH_ATTENTION_4_READS_FP8
    )
    if backend == "FLASH_ATTN" and (kv_dtype == "fp8_e5m2" or not flash_reads_fp8):
        yield "fp8_backend", f"FlashAttention cannot read a {kv_dtype} cache here. Use FLASHINFER."
