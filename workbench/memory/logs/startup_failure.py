"""Finds why a start-up failed: the root cause, not the wrapper that ends the log."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from workbench.core import remedies

_NUMBER = r"(-?\d{1,12}(?:\.\d+)?)"
_EXCEPTION = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}\w{0,60}(?:Error|Exception)(?:: |$).*")
_WRAPPERS = re.compile(
    r"Engine core initialization failed|WorkerProc initialization failed|See root cause"
    r"|EngineDeadError|validation errors? for|Engine process failed to start"
)
_HARMLESS = re.compile(r"\b(?:DEBUG|WARNING|INFO)\b")
_OUT_OF_MEMORY = r"CUDA out of memory|OutOfMemoryError|CUDA error: out of memory|HIP out of memory"
_DIED = re.compile(
    r"EngineCore encountered a fatal error|died unexpectedly|EngineDeadError"
    r"|The process ended with status (?!0\.)"
)
_KILLED = re.compile(r"(?:ended with status|exit code:) -9\b")
_LINE_CHARACTERS = 600


@dataclass(frozen=True)
class Failure:
    code: str
    cause: str
    remedy: str
    line: str  # the log's own words
    changes: dict[str, Any] = field(default_factory=dict)  # flags that the log itself points to

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


Diagnosis = tuple[str, str] | tuple[str, str, dict[str, Any]]


def _context(found: re.Match[str], text: str) -> Diagnosis:
    cause = (
        f"The context does not fit: one request of {int(found[1]):,} tokens needs {found[2]} GiB "
        f"of KV cache, and only {found[3]} GiB is available."
    )
    others = "use an FP8 cache, raise --gpu-memory-utilization, or add GPUs."
    longest = re.search(r"estimated maximum model length is (\d{1,10})", text)
    if not longest or not int(longest[1]):
        return cause, f"Lower --max-model-len, {others}"
    remedy = f"Lower --max-model-len to {longest[1]} or less, {others}"
    return cause, remedy, {"max_model_len": int(longest[1])}


def _occupied(found: re.Match[str], text: str) -> Diagnosis:
    free, total = float(found[1]), float(found[2])
    cause = (
        f"The GPU is already in use: only {free} of {total} GiB was free at start-up, less than "
        f"the memory utilization of {found[3]} asks for."
    )
    share = math.floor(100 * free / total) / 100 if 0 < free <= total else 0
    remedy = remedies.GPU_IN_USE
    if share < 0.1:
        return cause, f"{remedy}."
    remedy += f", or lower --gpu-memory-utilization to {share}."
    return cause, remedy, {"gpu_memory_utilization": share}


def _limit(found: re.Match[str], text: str) -> Diagnosis:
    cause = f"The max_model_len of {found[1]} is greater than the model's own context limit"
    if not found[2]:
        return f"{cause}.", "Lower --max-model-len, or leave it out."
    return (
        f"{cause} of {found[2]} tokens.",
        f"Use --max-model-len {found[2]} or less.",
        {"max_model_len": int(found[2])},
    )


def _sampler(found: re.Match[str], text: str) -> Diagnosis:
    fewer = max(1, int(found[1]) // 4)
    return (
        f"The GPU ran out of memory while warming up the sampler with {found[1]} sequences, after "
        "the cache and CUDA graphs had taken their share.",
        f"Lower --max-num-seqs, to {fewer} for example, or lower --gpu-memory-utilization.",
        {"max_num_seqs": fewer},
    )


def _state_blocks(found: re.Match[str], text: str) -> Diagnosis:
    return (
        f"Too few state blocks: max_num_seqs is {found[1]}, and the Mamba cache has {found[2]}.",
        f"Lower --max-num-seqs to {found[2]} or less, or give the cache more memory.",
        {"max_num_seqs": max(1, int(found[2]))},
    )


def _indivisible(found: re.Match[str], text: str) -> Diagnosis:
    size, tp = (group for group in found.groups() if group)
    return (
        f"The tensor parallel size is invalid: a dimension of the model, {size}, is not divisible "
        f"by {tp}.",
        "Use a --tensor-parallel-size that divides the attention heads and the vocabulary, usually "
        "2, 4 or 8, or use --pipeline-parallel-size.",
    )


def _out_of_memory(found: re.Match[str], text: str) -> Diagnosis:
    before = text[: found.start()]
    if "KV cache size" in before or "Available KV cache memory" in before:
        return (
            "The GPU ran out of memory after the cache was sized, in graph capture or warm-up.",
            "Lower --gpu-memory-utilization or --max-num-seqs, or use --enforce-eager.",
            {"enforce_eager": True},
        )
    if "Model loading took" in before:
        return (
            "The GPU ran out of memory in the profiling step, after the weights had loaded.",
            "Lower --max-num-batched-tokens and --max-num-seqs, or use smaller weights.",
            {"max_num_batched_tokens": 2048, "max_num_seqs": 64},
        )
    return (
        "The GPU ran out of memory, before the log shows the weights as loaded.",
        "Use more GPUs or a prequantized checkpoint. Before vLLM 0.20, online FP8 can need room "
        "for the 16-bit weights too.",
    )


def _fixed(cause: str, remedy: str, **changes: Any) -> Callable[[re.Match[str], str], Diagnosis]:
    return lambda found, text: (cause, remedy, changes)


# The most specific come first.
_KNOWN: list[tuple[str, str, Callable[[re.Match[str], str], Diagnosis]]] = [
    (
        "disk_full",
        r"No space left on device|Disk quota exceeded",
        _fixed(
            "A disk is full.",
            f"{remedies.DISK} In a container it may be /dev/shm, which --shm-size enlarges.",
        ),
    ),
    (
        "context",
        rf"max seq len \((\d{{1,10}})\), \({_NUMBER} GiB KV cache is needed"
        rf".{{0,80}}?\({_NUMBER} GiB",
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
        lambda found, text: (
            f"vLLM refused its command line: {found[0].removeprefix('error: ')}",
            "Correct that flag. Spellings differ between releases.",
        ),
    ),
]


def find_failure(text: str) -> Failure | None:
    """The failure in a log that never reached a running server."""
    serious = "\n".join(line for line in text.split("\n") if not _is_harmless_error(line))
    for code, pattern, diagnose in _KNOWN:
        if found := re.search(pattern, serious):
            cause, remedy, *changes = diagnose(found, serious)
            return Failure(code, cause, remedy, _line_at(serious, found.start()), *changes)
    lines = [
        line
        for line in serious.split("\n")
        if "Error" in line or "Exception" in line or "error" in line
    ]
    for line in lines:
        found = re.search(r"(?:Value error|Assertion failed), .*", line) or _EXCEPTION.search(line)
        if found and not _WRAPPERS.search(line) and not re.search(r"\b(raise|except) \w", line):
            words = found[0].split(" [type=")[0][:_LINE_CHARACTERS]
            remedy = "The workbench knows no remedy for this error. The lines above it say where."
            return Failure("other", f"vLLM stopped with: {words}", remedy, words)
    if found := _KILLED.search(serious):
        return Failure(
            "killed",
            "It was killed from outside, which the system does when host memory runs out.",
            "Look for “Out of memory” in dmesg, and free some memory or raise the job's limit.",
            _line_at(serious, found.start()),
        )
    if found := _WRAPPERS.search(serious):
        return Failure(
            "cause_missing",
            "The engine failed to start, and the cause is not in these lines.",
            "Give the log from its beginning. If it names no error, the system may have killed "
            "the engine for lack of host memory.",
            _line_at(serious, found.start()),
        )
    return None


def find_crash(text: str) -> Failure | None:
    """Why a server died, from the part of its log after the start-up."""
    died = _DIED.search(text)
    if not died:
        return None
    # Errors before the engine's last words were single requests', which it survived. A worker
    # logs its own just before, though, and the engine then has nothing to add.
    tail, whole = find_failure(text[died.start() :]), find_failure(text)
    failure = tail if tail and tail.code not in ("other", "cause_missing") else whole
    if failure and failure.code == "other" and tail and tail.code == "other":
        failure = tail
    if failure is None or failure.code == "cause_missing":
        return Failure(
            "cause_missing",
            "The engine died without naming a cause.",
            "The system may have killed it for lack of host memory: look in dmesg.",
            _line_at(text, died.start()),
        )
    if failure.code == "out_of_memory":
        return Failure(
            failure.code,
            "The GPU ran out of memory while serving a request.",
            "Leave more room with a lower --gpu-memory-utilization. Prompt logprobs also need "
            "less with a lower --max-num-batched-tokens.",
            failure.line,
        )
    return failure


def _is_harmless_error(line: str) -> bool:
    """vLLM logs errors that it recovers from below the ERROR level."""
    erring = "Error" in line or "Exception" in line or "out of memory" in line
    return erring and "ERROR" not in line and bool(_HARMLESS.search(line[:200]))


def _line_at(text: str, position: int) -> str:
    start, end = text.rfind("\n", 0, position) + 1, text.find("\n", position)
    return text[start : end if end >= 0 else None].strip()[:_LINE_CHARACTERS]
