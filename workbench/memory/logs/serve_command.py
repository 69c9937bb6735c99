"""The words that follow `vllm serve`, read as vLLM's own parser reads them."""

import contextlib
import functools
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core import allow_list, flag_values, unplanned
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS, VllmFlags, option

_SHORT_FORMS = {
    **{short: option(name) for name, flag in FLAGS.items() for short in flag["short"]},
    "-sc": "--speculative-config",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
    "-dcp": "--decode-context-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
}
_JSON_FLAGS = ("speculative_config", "hf_overrides")
VARIABLES = {
    "VLLM_ATTENTION_BACKEND": "attention_backend",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "allow_long_max_model_len",
}
_MOST_KEYS = 8
_MORE_FLAGS = re.compile(r"\$([A-Z_][A-Z\d_]*|\{\w+\}|\([A-Z_][A-Z\d_]*\))")

_Option = tuple[str, list[str]]  # a flag and its values


@dataclass(frozen=True)
class ServeCommand:
    model: str | None
    flags: VllmFlags
    # The words of the flags that `flags` does not carry, with placeholders for unlisted values.
    other_arguments: tuple[str, ...]
    unexpanded: tuple[str, ...] = ()  # variables without a value, where more flags could stand

    @property
    def ignored(self) -> tuple[str, ...]:
        """The names of the flags that no plan follows."""
        others = unplanned.names(shlex.join(self.other_arguments))
        return (*others, *unplanned.names(self.flags.unplanned_args))


def read_words(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None
) -> ServeCommand:
    """`environment` has those of `VARIABLES` that are set."""
    values, positional, others = _split(arguments)
    for name, value in (environment or {}).items():
        values.setdefault(VARIABLES[name], value)
    named = [word for flag, given in others if flag == "--model" for word in given]
    model = next(iter([*named[-1:], *positional, *_strays(others)]), None)
    loose = [*positional, *(word for _, given in others for word in given[1:])]
    unexpanded = [word for word in loose if _MORE_FLAGS.fullmatch(word) and word != model]
    taken = unexpanded if named or positional else [*unexpanded, model]
    kept = (
        word
        for flag, given in others
        if flag != "--model"
        for word in (flag, *(each for each in given if each not in taken))
    )
    return ServeCommand(
        model=model and allow_list.without_credentials(model),
        flags=_flags(values),
        other_arguments=tuple(allow_list.shown_arguments(kept)),
        unexpanded=tuple(unexpanded),
    )


def as_words(settings: Mapping[str, object]) -> list[str]:
    """Settings as arguments, the way vLLM's `--config` turns them."""
    words: list[str] = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(option(name if value else f"no_{name}"))
        elif isinstance(value, list | tuple):
            words += [option(name), *map(str, value)] if value else []
        elif isinstance(value, dict):
            words += [option(name), json.dumps(value, default=str)]
        elif value is not None:
            words += [option(name), str(value)]
    return words


def _strays(others: list[_Option]) -> list[str]:
    """A flag may have taken the model for a value. An unlisted one's may be a secret."""
    spare = (
        given if unplanned.is_switch(flag) else given[1:] if allow_list.kind_of(flag) else []
        for flag, given in others
    )
    return [word for given in spare for word in given if re.fullmatch(r"\w[\w.-]*/[\w.-]+", word)]


def _flags(values: dict[str, object]) -> VllmFlags:
    """A value that is refused is quoted only if it may be shown. It may be a misplaced secret."""
    shown = allow_list.shown_flags(values)
    for name, value in shown.items():
        try:
            FLAGS[name]["read"](value)
        except ValueError:
            shown[name] = allow_list.shown_value(name, str(value))
    return VllmFlags.from_keywords(**shown)


def _split(arguments: Sequence[str]) -> tuple[dict[str, object], list[str], list[_Option]]:
    """Known flags' values, words that belong to no flag, and the other flags' values."""
    values: dict[str, Any] = {}
    positional: list[str] = []
    others: list[_Option] = []
    carried: list[str] = []
    for flag, keys, given in _options(arguments, positional):
        name = flag.lstrip("-").replace("-", "_")
        if (name, keys) == ("attention_config", ["backend"]):
            flag, name, keys = "--attention-backend", "attention_backend", []
        negated = name.removeprefix("no_")
        if negated in FLAGS and FLAGS[negated]["read"] is flag_values.switch:
            stated = [word for word in given[:1] if word.lower() in ("true", "false")]
            values[negated] = stated[0] if stated else name == negated
            positional += given[len(stated) :]
        elif flag in unplanned.UNPLANNED:
            own = [] if unplanned.is_switch(flag) else given
            carried += [".".join([flag, *keys]), *own]
            positional += given[len(own) :]
        elif allow_list.kind_of(flag) == "switch":
            others.append((flag, []))
            positional += given
        elif name not in FLAGS or (keys and name not in _JSON_FLAGS):
            others.append((".".join([flag, *keys]), given))
        elif not given:
            raise InputError(f"{flag} has no value.")
        elif FLAGS[name]["read"] is flag_values.layers:
            values[name] = given
        else:
            values[name] = _merged(name, values.get(name), keys, given[0]) if keys else given[0]
            positional += given[1:]
    return values | ({"unplanned_args": shlex.join(carried)} if carried else {}), positional, others


def _merged(name: str, earlier: object, keys: list[str], text: str) -> dict[str, Any]:
    """A JSON flag's value after `--flag.a.b TEXT`."""
    settings = json.loads(getattr(_flags({name: earlier} if earlier else {}), name) or "{}")
    inner = settings
    for key in keys[:-1]:
        if not isinstance(inner.get(key), dict):
            inner[key] = {}
        inner = inner[key]
    inner[keys[-1]] = text
    with contextlib.suppress(ValueError, RecursionError):
        inner[keys[-1]] = json.loads(text)
    return dict(settings)


def _options(
    arguments: Sequence[str], positional: list[str]
) -> list[tuple[str, list[str], list[str]]]:
    """Each option's full name, the keys after its dots, and its values."""
    options: list[tuple[str, list[str], list[str]]] = []
    for word in arguments:
        if level := re.fullmatch(r"-O=?(\d?)", word):
            options.append(("-O", [], [level[1]] if level[1] else []))
        elif unplanned.is_option(word):
            spelt, equals, value = word.partition("=")
            name, *keys = spelt.split(".", _MOST_KEYS)
            options.append((full_name(name), keys, [value] if equals else []))
        else:
            (options[-1][2] if options else positional).append(word)
    return options


def setting_of(word: str) -> str | None:
    """The field of `VllmFlags` that an option sets, however it is spelt."""
    flag, *keys = word.partition("=")[0].split(".", _MOST_KEYS)
    name = full_name(flag).lstrip("-").replace("-", "_")
    if (name, keys) == ("attention_config", ["backend"]):
        return "attention_backend"
    name = name if name in FLAGS else name.removeprefix("no_")
    return name if name in FLAGS and (not keys or name in _JSON_FLAGS) else None


@functools.lru_cache(maxsize=4096)
def full_name(spelt: str) -> str:
    """The option that vLLM takes this for: it accepts short forms, _ for -, and any clear start."""
    name = spelt.replace("_", "-")
    if short := _SHORT_FORMS.get("-" + name.lstrip("-")):
        return short
    if not name.startswith("--") or name in _known_options():
        return name
    meant = sorted(each for each in _known_options() if each.startswith(name))
    if len(meant) > 1 and not _ours().isdisjoint(meant):
        raise InputError(f"{name} could be {meant[0]} or {meant[1]}. Write it in full.")
    return meant[0] if len(meant) == 1 else name


@functools.cache
def _ours() -> frozenset[str]:
    """The options that bear on memory."""
    negated = [f"no_{name}" for name, flag in FLAGS.items() if flag["read"] is flag_values.switch]
    return frozenset([*map(option, [*FLAGS, *negated]), *unplanned.UNPLANNED])


@functools.cache
def _known_options() -> frozenset[str]:
    return _ours() | unplanned.vllm_options()
