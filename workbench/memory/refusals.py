"""Settings that vLLM refuses, however much memory is left for the cache."""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import PLAIN_DTYPES, find_dtype, is_fp8
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backends import default_backend, generation, reads_nvfp4
from workbench.memory.context_limit import context_limit
from workbench.memory.dtype_support import dtype_refusals
from workbench.memory.format_refusals import format_refusals
from workbench.memory.layout import cache_layout
from workbench.memory.settings import (
    NO_FLOAT16_FAMILIES,
    resolve,
    resolve_dtype,
    resolve_kv_dtype,
)
from workbench.memory.setup import Setup
from workbench.memory.splitting import split_refusals
from workbench.memory.support import support_refusals

_OLD_BLOCK_SIZES = (1, 8, 16, 32, 64, 128, 256)
_GEMMA4_VIDEO_TOKENS = 32 * 78  # frames, and the tokens of each
_BACKENDS_OF_16 = ("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN")


def refusals(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> list[Note]:
    found = [
        *support_refusals(model, gpu, flags, version),
        *split_refusals(model, flags, version),
        *_length(model, flags, version),
        *_batch(model, gpu, flags, version),
        *_block_size(model, gpu, flags, version),
        *_release(flags, version),
        *format_refusals(model, gpu, flags, version),
        *dtype_refusals(model, gpu, flags, version),
        *_dtypes(model, gpu, flags, version),
    ]
    return found + (backend_refusals(model, gpu, flags, version) if gpu else [])


def backend_refusals(
    model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version
) -> list[Note]:
    """Those that another attention backend might not meet."""
    return list(_backend(model, gpu, flags, version)) if gpu.vendor == "nvidia" else []


def _length(model: Model, flags: VllmFlags, version: Version) -> Iterator[Note]:
    tokens, limit = flags.max_model_len or 0, context_limit(model, flags, version).accepted_tokens
    if tokens > limit and flags.rope.factor > 1:
        yield notes.stop(
            "context_limit.scaled",
            "--max-model-len {tokens} is beyond the limit of {limit_tokens:,} tokens, even with "
            "your rope scaling. Lower it, or raise the scaling factor.",
            tokens=tokens,
            limit_tokens=limit,
        )
    elif tokens > limit:
        yield notes.stop(
            "context_limit",
            "--max-model-len {tokens} is beyond the model's limit of {limit_tokens:,} tokens. "
            "Lower it, or extend the model with rope scaling.",
            tokens=tokens,
            limit_tokens=limit,
        )
    if tokens == -1 and version < releases.AUTO_LENGTH:
        yield notes.stop(
            "no_auto_length",
            "vLLM {version} cannot choose --max-model-len itself. Give a number.",
            version=version,
        )


def _batch(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> Iterator[Note]:
    setup = Setup(model, gpu, flags, version) if gpu else None
    tokens = resolve(setup).max_num_batched_tokens if setup else flags.max_num_batched_tokens
    if tokens and (flags.max_num_seqs or 0) > tokens:
        yield notes.stop(
            "batch_limits",
            "--max-num-batched-tokens must be at least --max-num-seqs, and here it is {tokens:,}.",
            tokens=tokens,
        )
    if tokens and tokens < _GEMMA4_VIDEO_TOKENS and _reads_whole_videos(model, flags, version):
        yield notes.stop(
            "video_over_batch",
            "This model reads a video of {video_tokens:,} tokens in one step, and a step takes "
            "only {tokens:,}. Raise --max-num-batched-tokens, or serve text only.",
            video_tokens=_GEMMA4_VIDEO_TOKENS,
            tokens=tokens,
        )
    checked = releases.STATE_BLOCK_IN_ONE_STEP <= version < releases.STATE_BLOCK_OVER_STEPS
    if setup and tokens and checked and model.has_recurrent_layers:
        layout = cache_layout(setup)
        # This is the cache mode that vLLM calls `align`.
        aligned = resolve(setup).prefix_caching and layout.state_blocks is not None
        if aligned and layout.block_size > tokens:
            yield notes.stop(
                "block_over_batch",
                "With prefix caching, vLLM {version} must fill a whole cache block in one step. "
                "This model's recurrent state and the {kv_dtype} cache make a block "
                "{block_tokens:,} tokens, and a step takes only {tokens:,}. Raise "
                "--max-num-batched-tokens.",
                version=version,
                block_tokens=layout.block_size,
                tokens=tokens,
                kv_dtype=resolve(setup).kv_dtype,
            )


def _reads_whole_videos(model: Model, flags: VllmFlags, version: Version) -> bool:
    """The larger Gemma 4 models attend both ways within a video, so no step may cut one."""
    shape = model.architecture
    larger = shape.family == "gemma4" and bool(shape.towers) and not shape.attention.shared_layers
    turned_off = flags.language_model_only or "--limit-mm-per-prompt" in flags.unplanned
    checked = releases.VIDEO_IN_ONE_STEP <= version < releases.STEP_GROWS_FOR_VIDEO
    return larger and checked and not turned_off


def _block_size(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Iterator[Note]:
    if not (size := flags.block_size):
        return
    # Some releases fall back to FlexAttention, and recurrent state enlarges the block anyway.
    falls_back = releases.BACKEND_FLAG <= version < releases.FLEX_BLOCKS_OF_16
    pinned = not falls_back or flags.attention_backend in _BACKENDS_OF_16
    nvidia = gpu is not None and gpu.vendor == "nvidia"
    if version < releases.ANY_BLOCK_SIZE and size not in _OLD_BLOCK_SIZES:
        yield notes.stop(
            "block_size.unlisted",
            "vLLM {version} has no --block-size {size}. Use 16, 32, 64 or 128.",
            version=version,
            size=size,
        )
    elif size % 16 and nvidia and pinned and not model.has_recurrent_layers:
        yield notes.stop(
            "block_size.uneven",
            "The attention backend needs a multiple of 16, not --block-size {size}.",
            size=size,
        )


def _release(flags: VllmFlags, version: Version) -> Iterator[Note]:
    for name in flags.unknown_to(version):
        yield notes.stop(
            "unknown_flag", "vLLM {version} has no {flag} flag.", version=version, flag=option(name)
        )


def _dtypes(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> Iterator[Note]:
    dtype, asked = resolve_dtype(model, gpu, flags), flags.kv_cache_dtype
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    if asked == "float32" or (asked in PLAIN_DTYPES.values() and asked != dtype):
        yield notes.stop(
            "kv_mismatch",
            "vLLM refuses a {asked} cache under a {dtype} model. Use auto.",
            asked=asked,
            dtype=dtype,
        )
    fp8_weights = model.checkpoint_quantization == "fp8" or (
        flags.online_fp8 and version < releases.E5M2_WITH_ONLINE_FP8
    )
    if kv_dtype == "fp8_e5m2" and fp8_weights:
        yield notes.stop(
            "e5m2.refused", "vLLM refuses an fp8_e5m2 cache with FP8 weights. Use fp8."
        )
    if dtype == "float16" and model.architecture.family in NO_FLOAT16_FAMILIES:
        yield notes.stop(
            "no_float16",
            "vLLM refuses float16 for this model, which overflows in it. Use bfloat16, or float32 "
            "on a card without it.",
        )
    if model.checkpoint_quantization == "mxfp4" and dtype != "bfloat16":
        yield notes.stop(
            "mxfp4", "MXFP4 weights need bfloat16, and so an Ampere card or a newer one."
        )
    if gpu is None or gpu.vendor != "nvidia":
        return
    if dtype == "bfloat16" and not gpu.has_bf16:
        yield notes.stop(
            "no_bfloat16",
            "The {gpu} has no bfloat16 arithmetic. Use --dtype float16.",
            gpu=gpu.name,
        )


def _backend(model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Note]:
    asked, vision = flags.kv_cache_dtype, not flags.language_model_only
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version) if model else asked or "auto"
    backend = flags.attention_backend or default_backend(gpu, kv_dtype, version, model, vision)
    hopper = generation(gpu) == 9
    old = version < releases.BACKEND_FLAG and not hopper
    triton = backend == "TRITON_ATTN" and version < releases.TRITON_TAKES_BFLOAT16
    if asked == "bfloat16" == kv_dtype and (old or triton):
        yield notes.stop(
            "bfloat16_rejected",
            "vLLM {version} rejects --kv-cache-dtype bfloat16 with {backend} on this GPU. Use "
            "auto, which gives the same cache.",
            version=version,
            backend=backend,
        )
    row = find_dtype(kv_dtype)
    nvfp4 = row and row.encoding == "nvfp4" and not row.latent_row_bytes
    if row and nvfp4 and version >= releases.NVFP4_CACHE_LIMITS:
        if model and model.has_latent_attention:
            yield notes.stop(
                "nvfp4_backend.latent",
                "vLLM refuses an {kv_dtype} cache with latent attention. Use fp8.",
                kv_dtype=kv_dtype,
            )
        elif not reads_nvfp4(gpu, row, model):
            yield notes.stop(
                "nvfp4_backend.unread",
                "No attention backend reads an {kv_dtype} cache for this model on the {gpu}. Use "
                "auto, or fp8 where the card allows it.",
                kv_dtype=kv_dtype,
                gpu=gpu.name,
            )
    if not is_fp8(kv_dtype):
        return
    if backend.startswith("TRITON") and not gpu.has_fp8:
        yield notes.stop(
            "fp8_backend.triton",
            "The {gpu} has no FP8 arithmetic, which Triton needs for an FP8 cache: it fails with "
            "“type fp8e4nv not supported”. Keep a 16-bit cache, or where the card and model allow "
            "it, use FlashInfer on a recent release.",
            gpu=gpu.name,
        )
    flash_reads_fp8 = hopper or (
        generation(gpu) == 10 and version >= releases.FLASH_ATTENTION_4_READS_FP8
    )
    if backend == "FLASH_ATTN" and (kv_dtype == "fp8_e5m2" or not flash_reads_fp8):
        yield notes.stop(
            "fp8_backend.flash_attention",
            "FlashAttention cannot read a {kv_dtype} cache here. Use FLASHINFER.",
            kv_dtype=kv_dtype,
        )
