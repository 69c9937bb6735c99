"""Settings that vLLM refuses, however much memory is left for the cache.

Each was read from the source of the releases that it names. A slow test holds FP8 blocks, formats
and the context limit to vLLM's own functions.
"""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backend_refusals import backend_refusal
from workbench.memory.context_limit import context_limit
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
# Formats whose attention layers load scales, which vLLM takes for a sign of an FP8 checkpoint.
_WITH_CACHE_SCALES = ("fp8", "modelopt", "quark", "compressed-tensors")
# Refusals of a dtype that the selector is never asked about.
_BEFORE_THE_SELECTOR = ("kv_mismatch", "no_bfloat16")


def refusals(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> list[Note]:
    found = [
        *support_refusals(model, gpu, flags, version),
        *split_refusals(model, flags, version),
        *_length(model, flags, version),
        *_batch(model, gpu, flags, version),
        *_block_size(flags, version),
        *_release(flags, version),
        *format_refusals(model, gpu, flags, version),
        *_dtypes(model, gpu, flags, version),
    ]
    if any(note.code in _BEFORE_THE_SELECTOR for note in found):
        return found
    refused = backend_refusal(model, gpu, flags, version)
    return [*found, refused] if refused else found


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


def _block_size(flags: VllmFlags, version: Version) -> Iterator[Note]:
    size = flags.block_size
    if size and version < releases.ANY_BLOCK_SIZE and size not in _OLD_BLOCK_SIZES:
        yield notes.stop(
            "block_size.unlisted",
            "vLLM {version} has no --block-size {size}. Use 16, 32, 64 or 128.",
            version=version,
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
    if kv_dtype == "fp8_e5m2" and (weights := _weights_against_e5m2(model, flags, version)):
        yield notes.stop(
            "e5m2.refused",
            "vLLM {version} refuses an fp8_e5m2 cache with {weights} weights. Use fp8.",
            version=version,
            weights=weights,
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


def _weights_against_e5m2(model: Model, flags: VllmFlags, version: Version) -> str | None:
    """The format that rules an e5m2 cache out. Source: `_init_kv_cache_quant` in attention.py."""
    stored = model.architecture.quantization
    if stored is None:
        return "FP8" if flags.online_fp8 and version < releases.E5M2_WITH_ONLINE_FP8 else None
    if stored.method == "compressed-tensors" and version >= releases.E5M2_WITH_COMPRESSED_TENSORS:
        return stored.method if stored.kv_fp8 else None
    named = "FP8" if stored.method == "fp8" else stored.method
    return named if stored.method.startswith(_WITH_CACHE_SCALES) else None
