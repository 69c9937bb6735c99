"""Reads a `vllm serve` or `docker run` line as people paste it. Nothing in it is ever run."""

import contextlib
import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from workbench.core import flag_values
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS, VllmFlags, option

_MAX_CHARACTERS = 50_000
_TYPOGRAPHY = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "\xa0": " ", "−": "-"})
_ENDS = {"|", "||", "&", "&&", ";", ">", ">>", "&>", "2>", "2>&1"}
_DOCKER_SWITCHES = re.compile(r"-[ditP]+|--(rm|init|privileged|detach|interactive|tty|read-only)")
_SPELLINGS = {
    **{short.lstrip("-"): name for name, flag in FLAGS.items() for short in flag["short"]},
    "sc": "speculative_config",
    "kv_cache_memory": "kv_cache_memory_bytes",
    "attention_config.backend": "attention_backend",
}
# These change memory in ways that the planner does not follow.
_UNPLANNED = (
    *("data_parallel_size", "dp", "enable_expert_parallel", "ep", "decode_context_parallel_size"),
    *("dcp", "cpu_offload_gb", "enable_lora", "hf_overrides", "rope_scaling", "config"),
    *("limit_mm_per_prompt", "compilation_config", "cc", "mamba_cache_mode"),
    "no_enable_chunked_prefill",
)


@dataclass(frozen=True)
class ServeCommand:
    model: str | None
    vllm_version: str | None  # from the image's tag
    flags: VllmFlags
    ignored: tuple[str, ...]  # names only, since values may be secrets
    unplanned: tuple[str, ...]  # the ignored flags that do change memory


def read_command(text: str) -> ServeCommand:
    if len(text) > _MAX_CHARACTERS:
        raise InputError("That is too long for a command, and it is not a vLLM log.")
    words = _words(text)
    arguments = _vllm_arguments(words)
    values, positional, others = _split(arguments)
    for word in words:
        if word.startswith("VLLM_ATTENTION_BACKEND="):
            values.setdefault("attention_backend", word.partition("=")[2])
    # An unknown switch may have taken the model for its value.
    strays = [
        each
        for found in others.values()
        for each in found
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", each)
    ]
    model = next(iter([*others.pop("model", []), *positional, *strays]), None)
    tag = re.search(r"vllm[\w./-]{0,80}(?::v?|==)(\d\.\d{1,3}(?:\.\d{1,3})?)", " ".join(words))
    return ServeCommand(
        model=model,
        vllm_version=tag[1] if tag else None,
        flags=VllmFlags.from_keywords(**values),
        ignored=tuple(map(option, others)),
        unplanned=tuple(option(name) for name in others if name.split(".")[0] in _UNPLANNED),
    )


def _words(text: str) -> list[str]:
    text = re.sub(r"(?<!\S)[–—]-?(?=[a-z])", "--", text.translate(_TYPOGRAPHY))
    text = re.sub(r"(?m)^[ \t]*(```\w*|#.*|[$>%] )|`#[^`\n]*`", "", text.replace("\r", ""))
    # Lines continue after \ in a shell, ^ in cmd and ` in PowerShell. Pasting may join them too.
    text = re.sub(r"[\\^`][ \t]*(#.*)?(\n|$)|\\ +(?=-)", " ", text)
    text = re.sub(r"(?m)[ \t]#[ \t].*$", "", text)
    variables = dict(re.findall(r"""(?m)^[ \t]*(?:export )?(\w+)=["']?([^\s"']*)""", text))
    text = re.sub(
        r"\$\{(\w+)(?::?-([^}\n]{0,200}))?\}|\$(\w+)",
        lambda found: str(variables.get(found[1] or found[3], found[2] or found[0])),
        text,
    )
    try:
        words = shlex.split(text)
        # As in: bash -c "vllm serve ..."
        nested = re.compile(r"(vllm serve|api_server)\s")
        return [
            part
            for word in words
            for part in (shlex.split(word) if nested.search(word) else [word])
        ]
    except ValueError:
        raise InputError("The command has a quotation mark that is never closed.") from None


def _vllm_arguments(words: list[str]) -> list[str]:
    start = None
    for index, word in enumerate(words):
        served = word == "serve" and "vllm" in words[index - 1]
        if served or word.endswith("api_server"):
            start = index + 1
            break
        if word == "run" and index and words[index - 1] in ("docker", "podman", "container"):
            start = _after_image(words, index + 1)
    if start is None and words and words[0].startswith("--"):
        start = 0
    if start is None:
        raise InputError("That is not a vllm serve command, a docker run command or a vLLM log.")
    rest = words[start:]
    end = next((i for i, word in enumerate(rest) if word in _ENDS or word[:1] == ">"), len(rest))
    return [word.removesuffix(";") for word in rest[:end]]


def _after_image(words: list[str], index: int) -> int:
    while index < len(words) and words[index].startswith("-"):
        index += 1 if "=" in words[index] or _DOCKER_SWITCHES.fullmatch(words[index]) else 2
    return index + 1 + (words[index + 1 : index + 2] == ["serve"])


def _split(arguments: list[str]) -> tuple[dict[str, object], list[str], dict[str, list[str]]]:
    """Known flags' values, words that belong to no flag, and the other flags' values."""
    values: dict[str, Any] = {}
    positional: list[str] = []
    others: dict[str, list[str]] = {}
    for name, given in _options(arguments, positional):
        negated = name.removeprefix("no_")
        if negated in FLAGS and FLAGS[negated]["read"] is flag_values.switch:
            stated = [word for word in given[:1] if word.lower() in ("true", "false")]
            values[negated] = stated[0] if stated else name == negated
            positional += given[len(stated) :]
        elif name.startswith("speculative_config.") and given:
            value: Any = given[0]
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value)
            settings = VllmFlags(speculative_config=values.get("speculative_config")).speculation
            values["speculative_config"] = settings | {name.partition(".")[2]: value}
        elif name not in FLAGS:
            others[name] = given
        elif not given:
            raise InputError(f"{option(name)} has no value.")
        elif FLAGS[name]["read"] is flag_values.layers:
            values[name] = given
        else:
            values[name] = given[0]
            positional += given[1:]
    return values, positional, others


def _options(arguments: list[str], positional: list[str]) -> list[tuple[str, list[str]]]:
    options: list[tuple[str, list[str]]] = []
    for word in arguments:
        if re.match(r"--?[A-Za-z]", word):
            name, equals, value = word.lstrip("-").partition("=")
            name = name.replace("-", "_")
            options.append((_SPELLINGS.get(name, name), [value] if equals else []))
        else:
            (options[-1][1] if options else positional).append(word)
    return options
