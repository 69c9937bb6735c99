"""Which values of a user's flags may be shown or stored. `data/allow_list.toml` has the names.

Nothing is hidden for its name, since a secret can have any. It is shown for being on the list.
"""

import functools
import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from workbench.core.paths import DATA_DIR

HIDDEN = "[hidden]"
_NUMBER = r"-?[\d.][\d.,_]{0,23}(e[+-]?\d{1,3})?[A-Za-z]{0,3}"
_VALUES = {
    "number": rf"{_NUMBER}|auto|sliding_window",
    "word": r"[\w.:+-]{1,80}",
    "path": r"([\w.-]+=)?((s3|gs|hf|oci|pvc)://)?[\w./~+-]{1,500}(:[\w.-]+)?(@sha256:\w+)?",
    "mapping": r"[\d.:]+:\d{1,5}|[\w./~-]+:/[\w./-]*(:r[ow])?",
}
_VARIABLE = r"\$[A-Z][A-Z\d_]*|\$\{[A-Za-z]\w*\}"
_SAYS_NOTHING = ("", "true", "false", "none", "null", HIDDEN)
_OPTION = re.compile(
    r"(?P<name>--[a-z][a-z\d]{0,24}([-_][a-z\d]{1,24})*|-[A-Za-z]{1,3}|-O\d)"
    r"(?P<keys>(\.[a-z_][a-z\d_]*)*)(=(?P<value>.*))?",
    re.DOTALL,
)
_KEY = re.compile(r"[a-z]{1,24}\d{0,2}(_[a-z\d]{1,24})*|\d{1,4}")
# A password may hold an @ or a /, so the credentials reach to the last @ of the word.
_URL = re.compile(r"""(?<=\w://)([^\s"']{0,2000}@)?([^\s"'?#]*)((?:\?|#(?=\w+=))[^\s"']*)?""")


@functools.cache
def _lists() -> dict[str, dict[str, frozenset[str]]]:
    sections = tomllib.loads((DATA_DIR / "allow_list.toml").read_text(encoding="utf-8"))
    return {
        section: {name: frozenset(words.split()) for name, words in lists.items()}
        for section, lists in sections.items()
    }


def words(name: str) -> frozenset[str]:
    """One of the file's lists of words."""
    return _lists()["words"][name]


def listed_names() -> frozenset[str]:
    return frozenset().union(*_lists()["names"].values())


def parts_of(name: str) -> list[str]:
    """`--max-model-len`, `MAX_MODEL_LEN` and `maxModelLen` have the same parts."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower())


@functools.lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    """The sort of value that a flag, key or variable takes. None if it is not on the list."""
    plain = "-".join(parts_of(name)).removeprefix("vllm-").removeprefix("no-")
    return next((kind for kind, names in _lists()["names"].items() if plain in names), None)


def is_shown(name: str, value: str) -> bool:
    pattern = _VALUES.get(kind_of(name) or "")
    fits = pattern and re.fullmatch(f"{pattern}|{_VARIABLE}", value)
    return bool(fits) or value.lower() in _SAYS_NOTHING


def shown_value(name: str, value: str) -> str:
    """One word of a flag's value, with a placeholder for it or for the parts that are unlisted."""
    if is_shown(name, value):
        return value
    if kind_of(name) == "settings" or name.endswith("modules"):
        if re.fullmatch(rf"\d|\w+=\d{{1,4}}(,\w+=\d{{1,4}})*|{_VARIABLE}", value):
            return value
        with suppress(ValueError, RecursionError):
            if isinstance(settings := json.loads(value), dict):
                shown = shown_settings(name, settings)
                return value if shown == settings else json.dumps(shown)
    return HIDDEN


def shown_settings(key: str, value: Any) -> Any:
    """A JSON flag's value, or the part of it under this key."""
    # A connector's extra settings are free-form, so even a number there may be a password.
    if "extra" in key and value:
        return HIDDEN
    if isinstance(value, dict):
        named = {name if _KEY.fullmatch(name) else HIDDEN: each for name, each in value.items()}
        return {name: shown_settings(name, each) for name, each in named.items()}
    if isinstance(value, list):
        return [shown_settings(key, each) for each in value]
    return HIDDEN if isinstance(value, str) and not is_shown(key, value) else value


def shown_arguments(arguments: Iterable[str]) -> list[str]:
    """A command's words, with a placeholder for each value that is not on the list."""
    shown, name, keys = [], "", ""
    for word in arguments:
        if not (option := _OPTION.fullmatch(word)):
            shown.append(_shown_at(name, keys, word))
            continue
        name, keys, value = option["name"], option["keys"], option["value"]
        shown.append(word if value is None else f"{name}{keys}={_shown_at(name, keys, value)}")
    return shown


def _shown_at(name: str, keys: str, value: str) -> str:
    """vLLM reads `--flag.a.b VALUE` as the JSON {"a": {"b": VALUE}}."""
    if not keys:
        return shown_value(name, value)
    read: object = value
    with suppress(ValueError, RecursionError):
        read = json.loads(value)
    key = keys if "extra" in keys else keys.rpartition(".")[2]
    with suppress(RecursionError):
        if kind_of(name) == "settings" and shown_settings(key, read) == read:
            return value
    return HIDDEN


def shown_flags(flags: dict[str, object]) -> dict[str, object]:
    """`VllmFlags`' fields by name. Only those that hold JSON or whole arguments can change."""
    shown = dict(flags)
    for name, value in flags.items():
        if name == "unplanned_args" and isinstance(value, str):
            shown[name] = shlex.join(shown_arguments(shlex.split(value)))
        elif kind_of(name) == "settings" and value:
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            shown[name] = shown_value(name, text)
    return shown


def without_credentials(text: str) -> str:
    """Each URL in the text without its user, password and query."""

    def plain(url: re.Match[str]) -> str:
        user, address, query = url.groups()
        return (f"{HIDDEN}@" if user else "") + address + (query[0] + HIDDEN if query else "")

    return _URL.sub(plain, text)
