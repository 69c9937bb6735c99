"""vLLM's flags that change GPU memory in ways that the planner does not follow.

Source: 0.36's engine/arg_utils.py. They are carried as typed, so that no command loses them.
"""

import re
import shlex
from typing import Any

from workbench.core.paths import DATA_DIR

_MAX_CHARACTERS = 5000
_BY_SUBJECT = {
    "LoRA": """enable-lora max-loras max-lora-rank max-expert-lora-rank lora-dtype
        fully-sharded-loras lora-target-modules lora-modules enable-tower-connector-lora
        enable-lora-embedding-modules""",
    "cache offloading": "kv-offloading-size kv-offloading-backend kv-transfer-config",
    "weight offloading": """offload-backend cpu-offload-params offload-group-size
        offload-num-in-group offload-prefetch-step offload-params""",
    "context parallelism": "decode-context-parallel-size prefill-context-parallel-size",
    "experts": """enable-eplb eplb-config all2all-backend enable-dbo ubatch-size enable-elastic-ep
        moe-backend""",
    "compilation": """compilation-config optimization-level performance-mode cuda-graph-sizes
        cudagraph-capture-sizes max-cudagraph-capture-size""",
    "kernels": "attention-config kernel-config linear-backend model-impl",
    "images and audio": """limit-mm-per-prompt mm-processor-kwargs mm-encoder-tp-mode
        mm-encoder-only skip-mm-profiling mm-ipc-gpu-memory-gb encoder-cache-size""",
    "cache layout": """no-enable-chunked-prefill disable-sliding-window mamba-cache-mode
        mamba-block-size kv-sharing-fast-prefill use-replayssm replayssm-buffer-len
        async-scheduling-depth""",
    "the model": "config hf-config-path quantization-config runner convert enable-sleep-mode",
}
UNPLANNED = ("-O", *(f"--{name}" for names in _BY_SUBJECT.values() for name in names.split()))


def vllm_options() -> set[str]:
    """Every option of `vllm serve`, so that a shortened one can be told from an ambiguous one."""
    lines = (DATA_DIR / "vllm_options.txt").read_text(encoding="utf-8").splitlines()
    return {f"--{name}" for line in lines[1:] for name in line.split()}


def is_switch(name: str) -> bool:
    return bool(re.match(r"--(no|enable|disable|skip|use|fully|kv-sharing)-|.*-only$", name))


def is_option(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def names(arguments: str | None) -> list[str]:
    """The options among the words. `--compilation-config.mode=3` is `--compilation-config`."""
    options = filter(is_option, shlex.split(arguments or ""))
    return list(dict.fromkeys(re.split("[.=]", word)[0] for word in options))


def read(value: Any) -> str | None:
    """The words as one line for a shell. Other options are refused, as a link can carry these."""
    try:
        words = shlex.split(value) if isinstance(value, str) else [str(word) for word in value]
        text = shlex.join(words)
        listed = set(names(text)) <= set(UNPLANNED) and all(map(is_option, words[:1]))
        if listed and len(text) <= _MAX_CHARACTERS:
            return text or None
    except (ValueError, TypeError):
        pass
    raise ValueError("vLLM flags that change memory and are not planned, such as --enable-lora")
