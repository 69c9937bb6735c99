"""Why a start-up failed, what to do about it, and what the review of a log assumed."""

from workbench.core import remedies
from workbench.core.words import Sentence

_SUBJECTS = {
    "this": "This set-up",
    "given": "The set-up that you gave",
    "command": "The command's set-up",
}

LOGS: dict[str, Sentence] = {
    "failure.context": (
        "The context does not fit: one request of {tokens:,} tokens needs {needed_gib} GiB of KV "
        "cache, and only {pool_gib} GiB is available."
    ),
    "remedy.context": (
        "Lower --max-model-len, use an FP8 cache, raise --gpu-memory-utilization, or add GPUs."
    ),
    "remedy.context_estimated": (
        "Lower --max-model-len to {tokens} or less, use an FP8 cache, raise "
        "--gpu-memory-utilization, or add GPUs."
    ),
    "failure.gpu_occupied": (
        "The GPU is already in use: only {free_gib} of {total_gib} GiB was free at start-up, less "
        "than the memory utilization of {utilization} asks for."
    ),
    "failure.context_limit": (
        "The max_model_len of {asked} is greater than the model's own context limit."
    ),
    "remedy.context_limit": "Lower --max-model-len, or leave it out.",
    "failure.known_limit": (
        "The max_model_len of {asked} is greater than the model's own context limit of {limit} "
        "tokens."
    ),
    "remedy.known_limit": "Use --max-model-len {limit} or less.",
    "failure.sampler_memory": (
        "The GPU ran out of memory while warming up the sampler with {sequences} sequences, after "
        "the cache and CUDA graphs had taken their share."
    ),
    "remedy.sampler_memory": (
        "Lower --max-num-seqs, to {fewer} for example, or lower --gpu-memory-utilization."
    ),
    "failure.state_blocks": (
        "Too few state blocks: max_num_seqs is {sequences}, and the Mamba cache has {blocks}."
    ),
    "remedy.state_blocks": (
        "Lower --max-num-seqs to {blocks} or less, or give the cache more memory."
    ),
    "failure.tensor_parallel": (
        "The tensor parallel size is invalid: a dimension of the model, {size}, is not divisible "
        "by {tp}."
    ),
    "remedy.tensor_parallel": (
        "Use a --tensor-parallel-size that divides the attention heads and the vocabulary, usually "
        "2, 4 or 8, or use --pipeline-parallel-size."
    ),
    "failure.warm_up_memory": (
        "The GPU ran out of memory after the cache was sized, in graph capture or warm-up."
    ),
    "remedy.warm_up_memory": (
        "Lower --gpu-memory-utilization or --max-num-seqs, or use --enforce-eager."
    ),
    "failure.profiling_memory": (
        "The GPU ran out of memory in the profiling step, after the weights had loaded."
    ),
    "remedy.profiling_memory": (
        "Lower --max-num-batched-tokens and --max-num-seqs, or use smaller weights."
    ),
    "failure.loading_memory": (
        "The GPU ran out of memory, before the log shows the weights as loaded."
    ),
    "remedy.loading_memory": (
        "Use more GPUs or a prequantized checkpoint. Before vLLM 0.20, online FP8 can need room "
        "for the 16-bit weights too."
    ),
    "failure.disk_full": "A disk is full.",
    "failure.context_unsized": "The context does not fit in the KV cache.",
    "remedy.context_unsized": "Lower --max-model-len.",
    "failure.no_memory": "The weights and overhead left no memory for the KV cache blocks.",
    "remedy.no_memory": (
        "Raise --gpu-memory-utilization, lower --max-num-seqs, quantize, or add GPUs."
    ),
    "failure.weights_memory": "The GPU ran out of memory while loading the weights.",
    "remedy.weights_memory": (
        "Use more GPUs (--tensor-parallel-size), or a prequantized checkpoint."
    ),
    "failure.fp8_on_cpu": "An FP8 KV cache on a CPU needs AVX-512 or AMX, which this one lacks.",
    "remedy.fp8_on_cpu": (
        "Use --kv-cache-dtype auto, a GPU, or the torch engine, which emulates FP8."
    ),
    "failure.fp8_backend": (
        "This GPU has no FP8 arithmetic, which the chosen kernel needs (fp8e4nv)."
    ),
    "remedy.fp8_backend": (
        "Whether it can store FP8 depends on backend and release: try --attention-backend "
        "FLASHINFER on a recent vLLM, or use --kv-cache-dtype auto."
    ),
    "failure.backend": (
        "No attention backend that was allowed supports this GPU, model and KV dtype."
    ),
    "remedy.backend": "Leave --attention-backend out, or use --kv-cache-dtype auto.",
    "failure.no_bfloat16": "This GPU has no bfloat16 arithmetic.",
    "remedy.no_bfloat16": "Use --dtype float16.",
    "failure.too_few_gpus": "The parallel sizes need more GPUs than are visible.",
    "remedy.too_few_gpus": "Lower them, or check CUDA_VISIBLE_DEVICES.",
    "failure.driver": "The NVIDIA driver is too old for torch's or vLLM's CUDA.",
    "remedy.driver": remedies.DRIVER,
    "failure.mig": "The driver would not describe the GPU, as happens on a MIG slice.",
    "remedy.mig": remedies.MIG,
    "failure.no_gpu": "vLLM found no GPU, or no driver for it.",
    "remedy.no_gpu": remedies.NO_GPU,
    "failure.c_compiler": "No C compiler was found to build vLLM's kernels.",
    "remedy.c_compiler": remedies.C_COMPILER,
    "failure.python_headers": "Python.h is missing, and Triton compiles against it.",
    "remedy.python_headers": remedies.PYTHON_HEADERS,
    "failure.flashinfer": "FlashInfer's kernels could not be built or loaded.",
    "remedy.flashinfer": remedies.FLASHINFER,
    "failure.gated": "The model is gated.",
    "remedy.gated": remedies.GATED,
    "failure.port": "The port is already in use.",
    "remedy.port": "Stop the other server, or choose another --port.",
    "failure.arguments": "vLLM refused its command line: {words}",
    "remedy.arguments": "Correct that flag. Spellings differ between releases.",
    "remedy.other": "The workbench knows no remedy for this error. The lines above it say where.",
    "failure.other": "vLLM stopped with: {words}",
    "failure.killed": (
        "It was killed from outside, which the system does when host memory runs out."
    ),
    "remedy.killed": (
        "Look for “Out of memory” in dmesg, and free some memory or raise the job's limit."
    ),
    "failure.cause_missing": "The engine failed to start, and the cause is not in these lines.",
    "remedy.cause_missing": (
        "Give the log from its beginning. If it names no error, the system may have killed the "
        "engine for lack of host memory."
    ),
    "failure.died": "The engine died without naming a cause.",
    "remedy.died": "The system may have killed it for lack of host memory: look in dmesg.",
    "failure.serving_memory": "The GPU ran out of memory while serving a request.",
    "remedy.serving_memory": (
        "Leave more headroom with a lower --gpu-memory-utilization, and shorten --max-model-len "
        "if the smaller cache needs it. Or prefill in smaller batches, with a lower "
        "--max-num-batched-tokens."
    ),
    "failure.after_start": "The server started, and crashed later. {cause}",
    "failure.weight_block": (
        "The quantized weights cannot be split this way: each GPU's share of a layer is {size} "
        "wide, which is no multiple of the checkpoint's block of {block}."
    ),
    "failure.weight_group": (
        "The quantized weights cannot be split this way: each GPU's share of a layer cuts through "
        "the checkpoint's groups."
    ),
    "remedy.weight_block": (
        "Use a smaller --tensor-parallel-size, with --pipeline-parallel-size for the other GPUs. "
        "A model with experts can keep them whole with --enable-expert-parallel."
    ),
    "failure.block_over_batch": (
        "A cache block of {block:,} tokens is larger than the {batch:,} tokens of one step. A "
        "block of this model is as large as its recurrent state, so an FP8 cache doubles its "
        "tokens."
    ),
    "remedy.block_over_batch": (
        "Use --max-num-batched-tokens {tokens}, or turn prefix caching off with "
        "--no-enable-prefix-caching."
    ),
    "failure.batch_limits": "A step of {batch:,} tokens is too small for {name} of {least:,}.",
    "remedy.batch_limits": "Use --max-num-batched-tokens {tokens} or more.",
    "remedy.gpu_occupied": remedies.GPU_IN_USE + ".",
    "remedy.gpu_shared": remedies.GPU_IN_USE + ", or lower --gpu-memory-utilization to {share}.",
    "remedy.disk_full": (
        remedies.DISK + " In a container it may be /dev/shm, which --shm-size enlarges."
    ),
    "evidence.log": "This set-up failed in your log. {cause}",
    "evidence.assumed": "If your log is of this model, this set-up failed in it. {cause}",
    "evidence.stored": lambda subject, name, day, cause, remedy: (
        f"{_SUBJECTS[subject]} failed in {name}, which was stored on {day}. {cause} {remedy}"
    ),
    "log_review.unpredicted": "There is no prediction to compare. {problem}",
    "log_review.earlier_crash": "The last start-up was read. Before it: {cause} {remedy}",
    "log_review.left_out": "Add these back to a command that you take from here: {flags}.",
    "log_review.other_memory": (
        "Is the GPU right? The log shows {logged_gib:.1f} GiB of memory, and the {gpu} has "
        "{listed_gib:.1f} GiB."
    ),
    "log_review.overhead_high": (
        "Is the GPU right? On the {gpu}, the log leaves {logged_gib:.1f} GiB that is neither "
        "weights nor cache, where about {predicted_gib:.1f} GiB is expected. It may be from a "
        "smaller or shared card, or a lower memory utilization. This overhead moves no plan."
    ),
    "log_review.overhead_low": (
        "Is the GPU right? The log's weights and cache take more memory than vLLM would have for "
        "them on the {gpu}. It may be from a larger card, or a higher memory utilization. This "
        "overhead moves no plan."
    ),
    "log_review.no_release": "The log names no release, so the default is used.",
    "log_review.model_assumed": "The model is taken to be {model}.",
    "log_review.no_gpu": (
        "Which GPU did it run on? The log does not say. With the GPU, the cache pool can be "
        "compared too, and fixes can be checked."
    ),
}
