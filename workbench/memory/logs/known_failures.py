"""The errors that a start-up is known to end in, each with its cause and remedy."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, Unpack

from workbench.core import notes, remedies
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
        "failure.context",
        "The context does not fit: one request of {tokens:,} tokens needs {needed_gib} "
        "GiB of KV cache, and only {pool_gib} GiB is available.",
        tokens=int(found[1]),
        needed_gib=found[2],
        pool_gib=found[3],
    )
    longest = re.search(r"estimated\s?maximum\s?model\s?length\s?is\s?(\d{1,10})", text)
    if not longest or not int(longest[1]):
        return Diagnosis(
            cause,
            notes.info(
                "remedy.context",
                "Lower --max-model-len, use an FP8 cache, raise --gpu-memory-utilization, or "
                "add GPUs.",
            ),
        )
    remedy = notes.info(
        "remedy.context_estimated",
        "Lower --max-model-len to {tokens} or less, use an FP8 cache, raise "
        "--gpu-memory-utilization, or add GPUs.",
        tokens=longest[1],
    )
    return Diagnosis(cause, remedy, {"max_model_len": int(longest[1])})


def _occupied(found: re.Match[str], text: str) -> Diagnosis:
    free, total = float(found[1]), float(found[2])
    cause = notes.stop(
        "failure.gpu_occupied",
        "The GPU is already in use: only {free_gib} of {total_gib} GiB was free at "
        "start-up, less than the memory utilization of {utilization} asks for.",
        free_gib=free,
        total_gib=total,
        utilization=found[3],
    )
    share = math.floor(100 * free / total) / 100 if 0 < free <= total else 0
    if share < 0.1:
        return Diagnosis(cause, notes.info("remedy.gpu_occupied", remedies.GPU_IN_USE + "."))
    remedy = notes.info(
        "remedy.gpu_shared",
        remedies.GPU_IN_USE + ", or lower --gpu-memory-utilization to {share}.",
        share=share,
    )
    return Diagnosis(cause, remedy, {"gpu_memory_utilization": share})


def _limit(found: re.Match[str], text: str) -> Diagnosis:
    asked, limit = found.groups()
    if not limit:
        return Diagnosis(
            notes.stop(
                "failure.context_limit",
                "The max_model_len of {asked} is greater than the model's own context limit.",
                asked=asked,
            ),
            notes.info("remedy.context_limit", "Lower --max-model-len, or leave it out."),
        )
    return Diagnosis(
        notes.stop(
            "failure.known_limit",
            "The max_model_len of {asked} is greater than the model's own context limit of "
            "{limit} tokens.",
            asked=asked,
            limit=limit,
        ),
        notes.info("remedy.known_limit", "Use --max-model-len {limit} or less.", limit=limit),
        {"max_model_len": int(limit)},
    )


def _sampler(found: re.Match[str], text: str) -> Diagnosis:
    fewer = max(1, int(found[1]) // 4)
    return Diagnosis(
        notes.stop(
            "failure.sampler_memory",
            "The GPU ran out of memory while warming up the sampler with {sequences} "
            "sequences, after the cache and CUDA graphs had taken their share.",
            sequences=found[1],
        ),
        notes.info(
            "remedy.sampler_memory",
            "Lower --max-num-seqs, to {fewer} for example, or lower --gpu-memory-utilization.",
            fewer=fewer,
        ),
        {"max_num_seqs": fewer},
    )


def _state_blocks(found: re.Match[str], text: str) -> Diagnosis:
    return Diagnosis(
        notes.stop(
            "failure.state_blocks",
            "Too few state blocks: max_num_seqs is {sequences}, and the Mamba cache has {blocks}.",
            sequences=found[1],
            blocks=found[2],
        ),
        notes.info(
            "remedy.state_blocks",
            "Lower --max-num-seqs to {blocks} or less, or give the cache more memory.",
            blocks=found[2],
        ),
        {"max_num_seqs": max(1, int(found[2]))},
    )


def _indivisible(found: re.Match[str], text: str) -> Diagnosis:
    size, tp = (group for group in found.groups() if group)
    return Diagnosis(
        notes.stop(
            "failure.tensor_parallel",
            "The tensor parallel size is invalid: a dimension of the model, {size}, is not "
            "divisible by {tp}.",
            size=size,
            tp=tp,
        ),
        notes.info(
            "remedy.tensor_parallel",
            "Use a --tensor-parallel-size that divides the attention heads and the "
            "vocabulary, usually 2, 4 or 8, or use --pipeline-parallel-size.",
        ),
    )


def _weight_block(found: re.Match[str], text: str) -> Diagnosis:
    return Diagnosis(
        notes.stop(
            "failure.weight_block",
            "The quantized weights cannot be split this way: each GPU's share of a layer is "
            "{size} wide, which is no multiple of the checkpoint's block of {block}.",
            size=found[1],
            block=found[2],
        ),
        notes.info(
            "remedy.weight_block",
            "Use a smaller --tensor-parallel-size, with --pipeline-parallel-size for the "
            "other GPUs. A model with experts can keep them whole with "
            "--enable-expert-parallel.",
        ),
    )


def _block_over_batch(found: re.Match[str], text: str) -> Diagnosis:
    block, batch = int(found[1]), int(found[2])
    tokens = 2 ** block.bit_length()
    return Diagnosis(
        notes.stop(
            "failure.block_over_batch",
            "A cache block of {block:,} tokens is larger than the {batch:,} tokens of one "
            "step. A block of this model is as large as its recurrent state, so an FP8 "
            "cache doubles its tokens.",
            block=block,
            batch=batch,
        ),
        notes.info(
            "remedy.block_over_batch",
            "Use --max-num-batched-tokens {tokens}, or turn prefix caching off with "
            "--no-enable-prefix-caching.",
            tokens=tokens,
        ),
        {"max_num_batched_tokens": tokens},
    )


def _batch_limits(found: re.Match[str], text: str) -> Diagnosis:
    batch, least = int(found[1]), int(found[3])
    return Diagnosis(
        notes.stop(
            "failure.batch_limits",
            "A step of {batch:,} tokens is too small for {name} of {least:,}.",
            batch=batch,
            name=found[2],
            least=least,
        ),
        notes.info(
            "remedy.batch_limits", "Use --max-num-batched-tokens {tokens} or more.", tokens=least
        ),
        {"max_num_batched_tokens": least},
    )


def _out_of_memory(found: re.Match[str], text: str) -> Diagnosis:
    before = text[: found.start()].replace("\n", " ")
    if "KV cache size" in before or "Available KV cache memory" in before:
        return Diagnosis(
            notes.stop(
                "failure.warm_up_memory",
                "The GPU ran out of memory after the cache was sized, in graph capture or warm-up.",
            ),
            notes.info(
                "remedy.warm_up_memory",
                "Lower --gpu-memory-utilization or --max-num-seqs, or use --enforce-eager.",
            ),
            {"enforce_eager": True},
        )
    if "Model loading took" in before:
        return Diagnosis(
            notes.stop(
                "failure.profiling_memory",
                "The GPU ran out of memory in the profiling step, after the weights had loaded.",
            ),
            notes.info(
                "remedy.profiling_memory",
                "Lower --max-num-batched-tokens and --max-num-seqs, or use smaller weights.",
            ),
            {"max_num_batched_tokens": 2048, "max_num_seqs": 64},
        )
    return Diagnosis(
        notes.stop(
            "failure.loading_memory",
            "The GPU ran out of memory, before the log shows the weights as loaded.",
        ),
        notes.info(
            "remedy.loading_memory",
            "Use more GPUs or a prequantized checkpoint. Before vLLM 0.20, online FP8 can "
            "need room for the 16-bit weights too.",
        ),
    )


def _fixed(
    cause: str, remedy: str, **changes: Unpack[FlagOptions]
) -> Callable[[re.Match[str], str], Diagnosis]:
    said = (
        notes.stop("failure", "{words}", words=cause),
        notes.info("remedy", "{words}", words=remedy),
    )
    return lambda found, text: Diagnosis(*said, changes)


# The most specific come first. A space in a pattern also matches a line break, or its loss.
KNOWN: list[tuple[str, str, Callable[[re.Match[str], str], Diagnosis]]] = [
    (
        "disk_full",
        r"No space left on device|Disk quota exceeded",
        _fixed(
            "A disk is full.",
            remedies.DISK + " In a container it may be /dev/shm, which --shm-size enlarges.",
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
        _fixed("The context does not fit in the KV cache.", "Lower --max-model-len."),
    ),
    (
        "no_memory",
        r"No available memory for the cache blocks",
        _fixed(
            "The weights and overhead left no memory for the KV cache blocks.",
            "Raise --gpu-memory-utilization, lower --max-num-seqs, quantize, or add GPUs.",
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
        _fixed(
            "The quantized weights cannot be split this way: each GPU's share of a layer cuts "
            "through the checkpoint's groups.",
            "Use a smaller --tensor-parallel-size, with --pipeline-parallel-size for the other "
            "GPUs. A model with experts can keep them whole with --enable-expert-parallel.",
        ),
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
            "The GPU ran out of memory while loading the weights.",
            "Use more GPUs (--tensor-parallel-size), or a prequantized checkpoint.",
        ),
    ),
    ("out_of_memory", _OUT_OF_MEMORY, _out_of_memory),
    (
        "fp8_on_cpu",
        r"FP8 KV cache on CPU requires",
        _fixed(
            "An FP8 KV cache on a CPU needs AVX-512 or AMX, which this one lacks.",
            "Use --kv-cache-dtype auto, a GPU, or the torch engine, which emulates FP8.",
            kv_cache_dtype=None,
        ),
    ),
    (
        "fp8_backend",
        r"fp8e4nv not supported|FP8 KV cache is not supported",
        _fixed(
            "This GPU has no FP8 arithmetic, which the chosen kernel needs (fp8e4nv).",
            "Whether it can store FP8 depends on backend and release: try --attention-backend "
            "FLASHINFER on a recent vLLM, or use --kv-cache-dtype auto.",
            kv_cache_dtype=None,
        ),
    ),
    (
        "backend",
        r"No valid attention backend found|Selected backend \S{1,80} is not valid",
        _fixed(
            "No attention backend that was allowed supports this GPU, model and KV dtype.",
            "Leave --attention-backend out, or use --kv-cache-dtype auto.",
            attention_backend=None,
            kv_cache_dtype=None,
        ),
    ),
    (
        "no_bfloat16",
        r"Bfloat16 is only supported on GPUs",
        _fixed("This GPU has no bfloat16 arithmetic.", "Use --dtype float16.", dtype="float16"),
    ),
    (
        "too_few_gpus",
        r"World size \(\d+\) is larger than the number of available GPUs|required GPUs exceeds",
        _fixed(
            "The parallel sizes need more GPUs than are visible.",
            "Lower them, or check CUDA_VISIBLE_DEVICES.",
        ),
    ),
    (
        "driver",
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient"
        r"|unsupported display driver / cuda driver combination|unsupported toolchain",
        _fixed("The NVIDIA driver is too old for torch's or vLLM's CUDA.", remedies.DRIVER),
    ),
    (
        "mig",
        r"invalid literal for int\(\) with base 10: 'MIG-|NVMLError_NoPermission",
        _fixed("The driver would not describe the GPU, as happens on a MIG slice.", remedies.MIG),
    ),
    (
        "no_gpu",
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver"
        r"|Error: libcuda\.so\.1: cannot open",
        _fixed("vLLM found no GPU, or no driver for it.", remedies.NO_GPU),
    ),
    (
        "c_compiler",
        r"Failed to find C(?:\+\+)? compiler|No working C\+\+ compiler found",
        _fixed("No C compiler was found to build vLLM's kernels.", remedies.C_COMPILER),
    ),
    (
        "python_headers",
        r"Python\.h: No such file|'Python\.h' file not found",
        _fixed("Python.h is missing, and Triton compiles against it.", remedies.PYTHON_HEADERS),
    ),
    (
        "flashinfer",
        r"Could not find nvcc|nvcc: (?:not found|No such file)|cannot find -lcudart"
        r"|No such file or directory: '[^'\n]{0,200}(?:nvcc|ninja)'|Ninja build failed"
        r"|SM 12\S{1,3} requires CUDA|does not match flashinfer version",
        _fixed("FlashInfer's kernels could not be built or loaded.", remedies.FLASHINFER),
    ),
    (
        "gated",
        r"GatedRepoError|trying to access a gated repo",
        _fixed("The model is gated.", remedies.GATED),
    ),
    (
        "port",
        r"Address already in use",
        _fixed("The port is already in use.", "Stop the other server, or choose another --port."),
    ),
    (
        "arguments",
        r"error: (?:unrecognized arguments|argument -).{0,200}",
        lambda found, text: Diagnosis(
            notes.stop(
                "failure.arguments",
                "vLLM refused its command line: {words}",
                words=found[0].removeprefix("error: "),
            ),
            notes.info("remedy.arguments", "Correct that flag. Spellings differ between releases."),
        ),
    ),
]
