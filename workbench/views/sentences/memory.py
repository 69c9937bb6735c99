"""The sentences about plans: the answer, why vLLM would not start, and the ways out."""

import shlex

from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.views.sentences.memory_logs import LOGS
from workbench.views.sentences.memory_traps import TRAPS
from workbench.views.sentences.words import Sentence

_LOW_END = "At the low end of the estimate: {shortage}"


def _subject(model: str, gpu: str, gpus: int) -> str:
    return f"{model} on {f'{gpus} × ' * (gpus > 1)}{gpu}"


def _fails(model: str, gpu: str, gpus: int, why: Note) -> str:
    return f"{_subject(model, gpu, gpus)} does not start. {why}"


def _starts(
    model: str,
    gpu: str,
    gpus: int,
    tight: bool,
    requests: float,
    requests_range: tuple[float, float],
    tokens: int,
    engines: int,
) -> str:
    low, high = requests_range
    cache = f"the cache of each of its {engines} engines" if engines > 1 else "the cache"
    return (
        f"{_subject(model, gpu, gpus)} {'is tight' if tight else 'fits'}: {cache} holds "
        f"{requests:,.2f} requests of {tokens:,} tokens (range {low:,.2f} to {high:,.2f})."
    )


def _no_room(model: str, gpu: str, gpus: int, tokens: int) -> str:
    return (
        f"{_subject(model, gpu, gpus)} is tight: the estimate leaves no room for a request. At the "
        f"high end of its range, a context of {tokens:,} tokens fits."
    )


def _partial(flags: tuple[str, ...], answer: Note) -> str:
    return f"This leaves out {', '.join(flags)}, which can change memory. Otherwise, {answer}"


def _cut_scales(
    version: Version, experts: bool, fp8: bool, width: int, gpus: int, step: int
) -> str:
    what, unit = "Each expert" if experts else "A layer", "FP8 block" if fp8 else "weight group"
    remedy = ", or use --enable-expert-parallel, which keeps each expert whole" * experts
    return (
        f"{what} is {width:,} wide, and {width:,} ÷ {gpus} GPUs is no multiple of {step}, the "
        f"smallest {unit} that vLLM {version} can load there. Split it among fewer GPUs{remedy}."
    )


def _suggestion(
    added: VllmFlags,
    removed: tuple[str, ...],
    version: Version,
    requests: float,
    tokens: int,
    gpus: int,
    engines: int,
) -> str:
    variables = [f"{name}={value}" for name, value in added.to_environment(version).items()]
    used = shlex.join([*variables, *added.to_args(version)])
    dropped = ", ".join(map(option, removed))
    action = " and ".join([f"use {used}"] * bool(used) + [f"drop {dropped}"] * bool(dropped))
    where = f" on {gpus} GPUs" if gpus > 1 else ""
    if engines > 1:
        where = f" in each of {engines} engines,{where}"
    return (
        f"{action[0].upper()}{action[1:]}: fits {requests:,.2f} requests of "
        f"{tokens:,} tokens{where}."
    )


SENTENCES: dict[str, Sentence] = {
    **TRAPS,
    **LOGS,
    "plan.fails": _fails,
    "plan.starts": _starts,
    "plan.no_room": _no_room,
    "plan.partial": _partial,
    "suggestion": _suggestion,
    "indivisible.heads": "{count} attention heads",
    "indivisible.kv_heads": "{count} KV heads",
    "indivisible.state_heads": "{count} state heads",
    "indivisible.state_groups": "{count} groups of state heads",
    "indivisible.vocabulary": "vocabulary of {count:,}",
    "indivisible.mlp": "MLP width of {count:,}",
    "tensor_parallel": (
        "A tensor-parallel size of {tp} is invalid: it does not divide the model's {what}. Valid "
        "sizes are {sizes:commas}. Pipeline parallelism takes any number of GPUs."
    ),
    "pipeline_parallel": "{pp} pipeline stages are more than the model has layers.",
    "context_limit": (
        "--max-model-len {tokens} is beyond the model's limit of {limit_tokens:,} tokens. Lower "
        "it, or extend the model with rope scaling."
    ),
    "context_limit.scaled": (
        "--max-model-len {tokens} is beyond the limit of {limit_tokens:,} tokens, even with your "
        "rope scaling. Lower it, or raise the scaling factor."
    ),
    "no_auto_length": "vLLM {version} cannot choose --max-model-len itself. Give a number.",
    "cut_scales": _cut_scales,
    "expert_width": (
        "Each expert is {width:,} wide, which {gpus} GPUs cannot share evenly. Use "
        "--enable-expert-parallel, which keeps each expert whole."
    ),
    "no_experts": "vLLM refuses --enable-expert-parallel for a model without experts.",
    "block_over_batch": (
        "With prefix caching, vLLM {version} must fill a whole cache block in one step. This "
        "model's recurrent state and the {kv_dtype} cache make a block {block_tokens:,} tokens, "
        "and a step takes only {tokens:,}. Raise --max-num-batched-tokens."
    ),
    "video_over_batch": (
        "This model reads a video of {video_tokens:,} tokens in one step, and a step takes only "
        "{tokens:,}. Raise --max-num-batched-tokens, or serve text only."
    ),
    "block_size.unlisted": "vLLM {version} has no --block-size {size}. Use 16, 32, 64 or 128.",
    "block_size.uneven": "The attention backend needs a multiple of 16, not --block-size {size}.",
    "other_format": (
        "This checkpoint is stored as {stored}, and vLLM refuses --quantization {asked} for it. "
        "Drop the flag: vLLM reads the format from the checkpoint."
    ),
    "unknown_recipe": "vLLM {version} has no --quantization {asked}. Use fp8.",
    "float32_weights": "vLLM runs {method} weights in 16 bits only, and not in float32.",
    "old_card": (
        "The {gpu} is too old for {method} weights: vLLM {version} needs a compute capability of "
        "{least} or more."
    ),
    "batch_limits": (
        "--max-num-batched-tokens must be at least --max-num-seqs, and here it is {tokens:,}."
    ),
    "unknown_flag": "vLLM {version} has no {flag} flag.",
    "kv_mismatch": "vLLM refuses a {asked} cache under a {dtype} model. Use auto.",
    "e5m2.refused": "vLLM refuses an fp8_e5m2 cache with FP8 weights. Use fp8.",
    "no_float16": (
        "vLLM refuses float16 for this model, which overflows in it. Use bfloat16, or float32 on a "
        "card without it."
    ),
    "mxfp4": "MXFP4 weights need bfloat16, and so an Ampere card or a newer one.",
    "no_bfloat16": "The {gpu} has no bfloat16 arithmetic. Use --dtype float16.",
    "bfloat16_rejected": (
        "vLLM {version} rejects --kv-cache-dtype bfloat16 with {backend} on this GPU. Use auto, "
        "which gives the same cache."
    ),
    "nvfp4_backend.latent": "vLLM refuses an {kv_dtype} cache with latent attention. Use fp8.",
    "nvfp4_backend.unread": (
        "No attention backend reads an {kv_dtype} cache for this model on the {gpu}. Use auto, or "
        "fp8 where the card allows it."
    ),
    "fp8_backend.triton": (
        "The {gpu} has no FP8 arithmetic, which Triton needs for an FP8 cache: it fails with “type "
        "fp8e4nv not supported”. Keep a 16-bit cache, or where the card and model allow it, use "
        "FlashInfer on a recent release."
    ),
    "fp8_backend.flash_attention": (
        "FlashAttention cannot read a {kv_dtype} cache here. Use FLASHINFER."
    ),
    "no_memory": (
        "Weights ({weights_gib:.1f} GiB) and overhead ({overhead_gib:.1f} GiB) leave nothing for "
        "the cache in a budget of {budget_gib:.1f} GiB."
    ),
    "context": (
        "One request of {tokens:,} tokens needs {request_gib:.2f} GiB of cache, and the pool has "
        "{pool_gib:.2f} GiB."
    ),
    "state_blocks": (
        "Too few state blocks: each of {sequences:,} sequences needs one, and the pool has "
        "{blocks:,}. Lower --max-num-seqs."
    ),
    "unequal_pages": "vLLM {version} cannot mix layers whose cache pages differ in size.",
    "utilization": (
        "A utilization of {utilization} asks for {requested_gib:.1f} GiB, and about {free_gib:.1f} "
        "GiB is free once CUDA has started."
    ),
    "over_the_card": (
        "The weights and the cache need {needed_gib:.1f} GiB, and the GPU has {free_gib:.1f} GiB "
        "free."
    ),
    "no_memory.low_end": _LOW_END,
    "context.low_end": _LOW_END,
    "state_blocks.low_end": _LOW_END,
}
