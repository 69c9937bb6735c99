"""Checks on the extra arguments that pass through to `vllm serve`."""

import re
import shlex

from workbench.core.allow_list import HIDDEN
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags

_COUNT = r"\d{1,9}"
_WORD = r"[A-Za-z][\w-]{0,40}"
# What a web form or an imported file may pass, with the values that each takes. None of these
# loads code, names a file, or reaches another address.
ALLOWED = {
    "--tensor-parallel-size": _COUNT,
    "-tp": _COUNT,
    "--pipeline-parallel-size": _COUNT,
    "-pp": _COUNT,
    "--distributed-executor-backend": "ray|mp",
    "--gpu-memory-utilization": r"0?\.\d+|1(\.0*)?",
    "--kv-cache-memory-bytes": r"\d{1,15}",
    "--max-model-len": _COUNT,
    "--max-num-seqs": _COUNT,
    "--max-num-batched-tokens": _COUNT,
    "--block-size": _COUNT,
    "--attention-backend": _WORD,
    "--mamba-ssm-cache-dtype": _WORD,
    "--seed": _COUNT,
    "--enable-expert-parallel": None,
    "--enforce-eager": None,
    "--enable-prefix-caching": None,
    "--no-enable-prefix-caching": None,
    "--language-model-only": None,
    "--disable-custom-all-reduce": None,
}
_RESERVED: dict[str, tuple[str, ...]] = {
    "the variant sets it": (
        "--dtype",
        "--quantization",
        "-q",
        "--kv-cache-dtype",
        "--kv-cache-dtype-skip-layers",
        "--calculate-kv-scales",
    ),
    "the workbench sets it": ("--host", "--port", "--uds", "--model", "--config"),
}
_SECRETS: dict[str, tuple[str, ...]] = {
    "arguments are stored, so put the key in VLLM_API_KEY instead": ("--api-key",),
    "arguments are stored, so put the token in HF_TOKEN instead": ("--hf-token",),
}


def split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as problem:
        raise InputError(f"Extra vLLM arguments: {problem}.") from None


def option_names(words: list[str]) -> list[str]:
    """vLLM reads `--a_b=c` as `--a-b c`."""
    names = (re.split(r"[=\s]", word)[0] for word in map(str.strip, words))
    return [name.replace("_", "-") for name in names if name.startswith("-")]


def check_not_reserved(words: list[str]) -> None:
    _refuse(words, _RESERVED | _SECRETS)


def check_no_secrets(words: list[str]) -> None:
    _refuse(words, _SECRETS)


def _refuse(words: list[str], reasons: dict[str, tuple[str, ...]]) -> None:
    for name in option_names(words):
        for reason, reserved in reasons.items():
            # vLLM's parser also takes any unambiguous start of a name.
            if name in reserved or (len(name) > 4 and any(r.startswith(name) for r in reserved)):
                raise InputError(f"{name} cannot be an extra vLLM argument: {reason}.")


def check_allowed(words: list[str], flags: VllmFlags | None = None) -> None:
    """Hold arguments and flags from a web form or an imported file to the allow-list."""
    if HIDDEN in str([words, flags and flags.given()]):
        raise InputError(
            f"{HIDDEN} stands for a value that was not kept, as it may be secret. Launch this on "
            "the command line, with the value."
        )
    if flags and flags.speculation.keys() - {"method", "num_speculative_tokens"}:
        raise InputError(
            "Here, --speculative-config may name only a method and num_speculative_tokens. "
            "Pass a draft model on the command line."
        )
    if flags and flags.unplanned:
        # Some of these name a file, or a module to load.
        raise InputError(
            f"A form does not launch with {', '.join(flags.unplanned)}. Remove it here, or pass "
            "it on the command line."
        )
    check_no_secrets(words)
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        name = name.replace("_", "-")
        if name not in ALLOWED:
            raise InputError(
                f"{word!r} is not allowed here. Pass it on the command line, or use one of: "
                f"{', '.join(ALLOWED)}."
            )
        pattern = ALLOWED[name]
        if pattern and not equals:
            value = next(rest, "")
        if not re.fullmatch(pattern or "", value):
            raise InputError(f"{value!r} is not a value that {name} takes.")
