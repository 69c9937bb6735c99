"""The errors that a start-up is known to end in, each with its cause and remedy."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, Unpack

from workbench.core import notes
from workbench.core.flags import FlagOptions
from workbench.core.notes import Note

_NUMBER = r"(-?\d{1,12}(?:\.\d+)?)"
_OUT_OF_MEMORY = r"CUDA out of memory|OutOfMemoryError|CUDA error: out of memory|HIP out of memory"


class Diagnosis(NamedTuple):
    cause: Note
    remedy: Note
    changes: FlagOptions | None = None


def _context(found: re.Match[str], text: str) -> Diagnosis:
    cause = notes.stop(
        "failure.context", tokens=int(found[1]), needed_gib=found[2], pool_gib=found[3]
    )
    longest = re.search(r"estimated\s?maximum\s?model\s?length\s?is\s?(\d{1,10})", text)
    if not longest or not int(longest[1]):
        return Diagnosis(cause, notes.info("remedy.context"))
    remedy = notes.info("remedy.context_estimated", tokens=longest[1])
    return Diagnosis(cause, remedy, {"max_model_len": int(longest[1])})


def _occupied(found: re.Match[str], text: str) -> Diagnosis:
    free, total = float(found[1]), float(found[2])
    cause = notes.stop("failure.gpu_occupied", free_gib=free, total_gib=total, utilization=found[3])
    share = math.floor(100 * free / total) / 100 if 0 < free <= total else 0
    if share < 0.1:
        return Diagnosis(cause, notes.info("remedy.gpu_occupied"))
    remedy = notes.info("remedy.gpu_shared", share=share)
    return Diagnosis(cause, remedy, {"gpu_memory_utilization": share})


def _limit(found: re.Match[str], text: str) -> Diagnosis:
    asked, limit = found.groups()
    if not limit:
        return Diagnosis(
            notes.stop("failure.context_limit", asked=asked), notes.info("remedy.context_limit")
        )
    return Diagnosis(
        notes.stop("failure.known_limit", asked=asked, limit=limit),
        notes.info("remedy.known_limit", limit=limit),
        {"max_model_len": int(limit)},
    )


def _sampler(found: re.Match[str], text: str) -> Diagnosis:
    fewer = max(1, int(found[1]) // 4)
    return Diagnosis(
        notes.stop("failure.sampler_memory", sequences=found[1]),
        notes.info("remedy.sampler_memory", fewer=fewer),
        {"max_num_seqs": fewer},
    )


def _state_blocks(found: re.Match[str], text: str) -> Diagnosis:
    return Diagnosis(
        notes.stop("failure.state_blocks", sequences=found[1], blocks=found[2]),
        notes.info("remedy.state_blocks", blocks=found[2]),
        {"max_num_seqs": max(1, int(found[2]))},
    )


def _indivisible(found: re.Match[str], text: str) -> Diagnosis:
    size, tp = (group for group in found.groups() if group)
    return Diagnosis(
        notes.stop("failure.tensor_parallel", size=size, tp=tp),
        notes.info("remedy.tensor_parallel"),
    )


def _weight_block(found: re.Match[str], text: str) -> Diagnosis:
    return Diagnosis(
        notes.stop("failure.weight_block", size=found[1], block=found[2]),
        notes.info("remedy.weight_block"),
    )


def _block_over_batch(found: re.Match[str], text: str) -> Diagnosis:
    block, batch = int(found[1]), int(found[2])
    tokens = 2 ** block.bit_length()
    return Diagnosis(
        notes.stop("failure.block_over_batch", block=block, batch=batch),
        notes.info("remedy.block_over_batch", tokens=tokens),
        {"max_num_batched_tokens": tokens},
    )


def _batch_limits(found: re.Match[str], text: str) -> Diagnosis:
    batch, least = int(found[1]), int(found[3])
    return Diagnosis(
        notes.stop("failure.batch_limits", batch=batch, name=found[2], least=least),
        notes.info("remedy.batch_limits", tokens=least),
        {"max_num_batched_tokens": least},
    )


def _out_of_memory(found: re.Match[str], text: str) -> Diagnosis:
    before = text[: found.start()].replace("\n", " ")
    if "KV cache size" in before or "Available KV cache memory" in before:
        return Diagnosis(
            notes.stop("failure.warm_up_memory"),
            notes.info("remedy.warm_up_memory"),
            {"enforce_eager": True},
        )
    if "Model loading took" in before:
        return Diagnosis(
            notes.stop("failure.profiling_memory"),
            notes.info("remedy.profiling_memory"),
            {"max_num_batched_tokens": 2048, "max_num_seqs": 64},
        )
    return Diagnosis(
        notes.stop("failure.loading_memory"),
        notes.info("remedy.loading_memory"),
    )


def _fixed(
    cause: Note, remedy: Note, **changes: Unpack[FlagOptions]
) -> Callable[[re.Match[str], str], Diagnosis]:
    return lambda found, text: Diagnosis(cause, remedy, changes)


# The most specific come first. A space in a pattern also matches a line break, or its loss.
KNOWN: list[tuple[str, str, Callable[[re.Match[str], str], Diagnosis]]] = [
    (
        "disk_full",
        r"No space left on device|Disk quota exceeded",
        _fixed(
            notes.stop("failure.disk_full"),
            notes.info("remedy.disk_full"),
        ),
    ),
    (
        "context",
        rf"max seq len \((\d{{1,10}})\),? \(?{_NUMBER} GiB KV cache is needed"
        rf"[^(]{{0,80}}\({_NUMBER} GiB",
        _context,
    ),
    (
        "context",
        r"is larger than the maximum number of tokens that can be stored in KV cache",
        _fixed(notes.stop("failure.context_unsized"), notes.info("remedy.context_unsized")),
    ),
    (
        "no_memory",
        r"No available memory for the cache blocks",
        _fixed(
            notes.stop("failure.no_memory"),
            notes.info("remedy.no_memory"),
        ),
    ),
    (
        "gpu_occupied",
        rf"Free memory on device \S{{0,12}} ?\({_NUMBER}/{_NUMBER} GiB\) on startup is less than "
        rf"desired GPU memory utilization \({_NUMBER}",
        _occupied,
    ),
    (
        "context_limit",
        r"max_model_len \((\d{1,10})\) is greater than the derived max_model_len"
        r"(?: \(\w{1,40}=(\d{1,10}))?",
        _limit,
    ),
    ("sampler_memory", r"out of memory occurred when warming up sampler with (\d{1,9})", _sampler),
    (
        "state_blocks",
        r"max_num_seqs \((\d{1,9})\) exceeds available Mamba cache blocks \((\d{1,9})\)",
        _state_blocks,
    ),
    (
        "weight_block",
        r"= (\d{1,9}) is not divisible by "
        r"(?:weight quantization block_[nk]|min_thread_[nk]|group_size) = (\d{1,9})",
        _weight_block,
    ),
    (
        "weight_block",
        r"size is not aligned with the quantized weight shape",
        _fixed(notes.stop("failure.weight_group"), notes.info("remedy.weight_block")),
    ),
    (
        "block_over_batch",
        r"block_size \((\d{1,9})\) must be <= max_num_batched_tokens \((\d{1,9})\)",
        _block_over_batch,
    ),
    (
        "batch_limits",
        r"max_num_batched_tokens \((\d{1,9})\) (?:is smaller than|must be greater than or equal to)"
        r" (max_model_len|max_num_seqs) \((\d{1,9})\)",
        _batch_limits,
    ),
    (
        "tensor_parallel",
        r"Error: (\d{1,12}) is not divisible by (\d{1,4})\b"
        r"|attention heads \((\d{1,9})\) must be divisible by tensor parallel size \((\d{1,4})\)",
        _indivisible,
    ),
    (
        "weights_memory",
        r"Failed to load model - not enough GPU memory",
        _fixed(
            notes.stop("failure.weights_memory"),
            notes.info("remedy.weights_memory"),
        ),
    ),
    ("out_of_memory", _OUT_OF_MEMORY, _out_of_memory),
    (
        "fp8_on_cpu",
        r"FP8 KV cache on CPU requires",
        _fixed(
            notes.stop("failure.fp8_on_cpu"),
            notes.info("remedy.fp8_on_cpu"),
            kv_cache_dtype=None,
        ),
    ),
    (
        "fp8_backend",
        r"fp8e4nv not supported|FP8 KV cache is not supported",
        _fixed(
            notes.stop("failure.fp8_backend"),
            notes.info("remedy.fp8_backend"),
            kv_cache_dtype=None,
        ),
    ),
    (
        "backend",
        r"No valid attention backend found|Selected backend \S{1,80} is not valid",
        _fixed(
            notes.stop("failure.backend"),
            notes.info("remedy.backend"),
            attention_backend=None,
            kv_cache_dtype=None,
        ),
    ),
    (
        "no_bfloat16",
        r"Bfloat16 is only supported on GPUs",
        _fixed(
            notes.stop("failure.no_bfloat16"), notes.info("remedy.no_bfloat16"), dtype="float16"
        ),
    ),
    (
        "too_few_gpus",
        r"World size \(\d+\) is larger than the number of available GPUs|required GPUs exceeds",
        _fixed(
            notes.stop("failure.too_few_gpus"),
            notes.info("remedy.too_few_gpus"),
        ),
    ),
    (
        "driver",
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient"
        r"|unsupported display driver / cuda driver combination|unsupported toolchain",
        _fixed(notes.stop("failure.driver"), notes.info("remedy.driver")),
    ),
    (
        "mig",
        r"invalid literal for int\(\) with base 10: 'MIG-|NVMLError_NoPermission",
        _fixed(notes.stop("failure.mig"), notes.info("remedy.mig")),
    ),
    (
        "no_gpu",
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver"
        r"|Error: libcuda\.so\.1: cannot open",
        _fixed(notes.stop("failure.no_gpu"), notes.info("remedy.no_gpu")),
    ),
    (
        "c_compiler",
        r"Failed to find C(?:\+\+)? compiler|No working C\+\+ compiler found",
        _fixed(notes.stop("failure.c_compiler"), notes.info("remedy.c_compiler")),
    ),
    (
        "python_headers",
        r"Python\.h: No such file|'Python\.h' file not found",
        _fixed(notes.stop("failure.python_headers"), notes.info("remedy.python_headers")),
    ),
    (
        "flashinfer",
        r"Could not find nvcc|nvcc: (?:not found|No such file)|cannot find -lcudart"
        r"|No such file or directory: '[^'\n]{0,200}(?:nvcc|ninja)'|Ninja build failed"
        r"|SM 12\S{1,3} requires CUDA|does not match flashinfer version",
        _fixed(notes.stop("failure.flashinfer"), notes.info("remedy.flashinfer")),
    ),
    (
        "gated",
        r"GatedRepoError|trying to access a gated repo",
        _fixed(notes.stop("failure.gated"), notes.info("remedy.gated")),
    ),
    (
        "port",
        r"Address already in use",
        _fixed(notes.stop("failure.port"), notes.info("remedy.port")),
    ),
    (
        "arguments",
        r"error: (?:unrecognized arguments|argument -).{0,200}",
        lambda found, text: Diagnosis(
            notes.stop("failure.arguments", words=found[0].removeprefix("error: ")),
            notes.info("remedy.arguments"),
        ),
    ),
]
