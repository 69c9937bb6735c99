"""A log's lines, less the credentials in URLs and the values of arguments that are not listed."""

import functools
import re
import shlex
from contextlib import suppress

from workbench.core import allow_list, unplanned
from workbench.core.allow_list import HIDDEN
from workbench.core.outside_text import without_secrets

_STRING = r"""'(?:\\.|[^'\\])*(?:'|\Z)|"(?:\\.|[^"\\])*(?:"|\Z)"""
_SHELL_WORD = r"""(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*"|[^\s`\\])+"""
_GAP = r"(?:[ \t]|\\\r?\n|\n(?=[ \t]*--))+"
# vLLM logs its arguments as a Python repr. A terminal may have wrapped it, up to the next record.
_RECORD_GOES_ON = (
    r"(?:.|\n(?!.{0,120}(?:DEBUG|INFO|WARNING|ERROR|CRITICAL|Traceback|Error: | pid=)))"
)
_ALL_ARGUMENTS = re.compile(rf"(non-default\s+args:\s*|Namespace)([{{(]{_RECORD_GOES_ON}*)")
_REPR_PIECE = re.compile(
    rf"""(?P<container>(?<=\n)[a-z\d][\w.-]{{0,80}}\ +\||(?<=\n)>[>\ ]*)
    |(?P<key>'[\w.-]*'(?=\s*:)|"[\w.-]*"(?=\s*:)|\w+(?==))|(?P<open>[\w.]*\(|[\[{{])
    |(?P<close>[)\]}}])|<\w+\.(?P<member>\w+):[^<>\n]*>
    |(?P<value>{_STRING}|[^\s,:=()\[\]{{}}'"][^\s,()\[\]{{}}'"]*)""",
    re.VERBOSE | re.DOTALL,
)
_COMMAND = re.compile(
    rf"(?:vllm\S{{0,40}}[ \t]+serve|api_server\S{{0,3}}|unrecognized arguments:)"
    rf"(?:{_GAP}{_SHELL_WORD})+"
)
_OPTION = re.compile(
    rf"""(?<![\w-])(?P<name>--[a-z][\w.-]*)(?P<values>(?:=|["'], *|{_GAP}(?!-)){_SHELL_WORD}"""
    rf"(?:{_GAP}(?!--?[A-Za-z]|[|&>;]){_SHELL_WORD})*)"
)
_VARIABLE = re.compile(
    rf"""(?:(?<![\w.-])(?=[A-Z][A-Z\d_]{{2}}[A-Z\d_]*=)|(?<=-e )|(?<=--env[ =])|(?<=export ))"""
    rf"(?P<name>\w+)=(?P<value>{_SHELL_WORD})"
)
# pydantic quotes the whole refused input, cut in the middle so that a value loses its name.
_REFUSED_INPUT = re.compile(r"(?<=input_value=)\w*[({\[].*?(?=, input_type=|$)", re.MULTILINE)
_SHORTEST_ECHO = 6


def shown_log(text: str) -> str:
    """A log, a command or an error message, fit to show and to store."""
    return LogFilter().shown(text)


class LogFilter:
    """It remembers what it hid, since a later line may repeat a value without its name."""

    def __init__(self) -> None:
        self._hidden: set[str] = set()

    def shown(self, text: str) -> str:
        text = _REFUSED_INPUT.sub(HIDDEN, without_secrets(text))
        text = _ALL_ARGUMENTS.sub(lambda found: found[1] + self._repr(found[2])[0], text)
        text = self._unlisted_keywords(text)
        text = _COMMAND.sub(lambda found: _OPTION.sub(self._option, found[0]), text)
        text = _VARIABLE.sub(self._variable, _OPTION.sub(self._option_in_prose, text))
        for value in sorted(self._hidden, key=len, reverse=True)[:200]:
            text = text.replace(value, HIDDEN)
        return text

    def _hide(self, value: str) -> str:
        # A word such as `localhost` or `bfloat16` also stands in lines that must stay readable.
        is_word = re.fullmatch(r"[a-z]{1,9}\d{0,2}|[\d.]{1,9}|fp8_\w{4}|[A-Z_]+", value)
        if len(value) >= _SHORTEST_ECHO and not is_word and value not in HIDDEN:
            self._hidden.add(value)
        return HIDDEN + "\n" * value.count("\n")

    def _repr(self, text: str, name: str = "") -> tuple[str, int]:
        """The text with its first value filtered, and where that value ended in it.

        `name` is the argument whose value it is. Without one, it is all of vLLM's arguments.
        """
        keys, parts, done = [name] * bool(name), [], 0
        for piece in _REPR_PIECE.finditer(text):
            if piece["container"]:  # the prefix of a wrapped line
                continue
            parts.append(text[done : piece.start()])
            done, shown = piece.end(), piece[0]
            if piece["open"]:
                keys.append("")
            elif piece["close"]:
                del keys[-1:]
            elif piece["key"] and len(keys) > bool(name):
                keys[-1] = piece["key"].strip("'\"")
                shown = shown if _is_listed(keys[:-1], None) else f"'{self._hide(keys[-1])}'"
            elif not _is_listed(keys, value := piece["member"] or shown.strip("'\"")):
                quote = '"' if shown[0] == '"' else "'"
                shown = quote + self._hide(value) + quote
            parts.append(shown)
            if len(keys) <= bool(name):
                break
        return "".join(parts) + text[done:], done

    def _unlisted_keywords(self, text: str) -> str:
        """`api_key=...` and the like, in an excerpt or an error."""
        parts, done = [], 0
        for found in _unlisted_keyword().finditer(text):
            if found.start() >= done:
                line = text[found.end() : found.end() + 20_000].partition("\n")[0]
                shown, length = self._repr(line, found["name"])
                parts += [text[done : found.end()], shown.removesuffix(line[length:])]
                done = found.end() + length
        return "".join(parts) + text[done:]

    def _option(self, found: re.Match[str]) -> str:
        name, kind = found["name"], allow_list.kind_of(found["name"].partition(".")[0])
        if kind == "switch" or name == "--model":
            return found[0]

        def shown(word: re.Match[str]) -> str:
            value = word[0]
            with suppress(ValueError):
                [value] = shlex.split(value)
            if HIDDEN in value and "{" not in value:
                return word[0]
            safe = allow_list.shown_arguments([name, value.rstrip(",.;:)") or value])[1]
            if safe == HIDDEN:
                return self._hide(value.strip("'\",]"))
            return word[0] if value.startswith(safe) else shlex.quote(safe)

        # What follows a listed flag's value may be the rest of a sentence.
        count = 1 if kind else 0
        return name + re.sub(rf"""(?!=|["'],){_SHELL_WORD}""", shown, found["values"], count=count)

    def _option_in_prose(self, found: re.Match[str]) -> str:
        name, values = found["name"].partition(".")[0], found["values"]
        holds_json = allow_list.kind_of(name) == "settings" and "{" in values
        is_unlisted = name.replace("_", "-") in _unlisted_options()
        return self._option(found) if holds_json or is_unlisted else found[0]

    def _variable(self, found: re.Match[str]) -> str:
        name, value = found["name"], found["value"].strip("'\"").rstrip(",.;)")
        if HIDDEN in value or re.fullmatch(r"\d{1,3}", value) or allow_list.is_shown(name, value):
            return found[0]
        return f"{name}={self._hide(value)}"


def _is_listed(keys: list[str], value: str | None) -> bool:
    """Whether a value may be shown under these keys, outermost first. None asks about a key."""
    named = [key for key in keys if key]
    if not named or named[0] in ("model", "model_tag"):
        return value is None or bool(named)
    holds_settings = allow_list.kind_of(named[0]) == "settings" or named[0] == "lora_modules"
    is_open = holds_settings and not any("extra" in key for key in named)
    if value is None:
        return is_open or allow_list.kind_of(named[0]) is not None
    if is_open and re.fullmatch(r"-?[\d.]+(e-?\d+)?", value):
        return True
    return allow_list.is_shown(named[-1] if is_open else named[0], value.replace("\n", ""))


@functools.cache
def _unlisted_options() -> frozenset[str]:
    return frozenset(name for name in unplanned.vllm_options() if not allow_list.kind_of(name))


@functools.cache
def _unlisted_keyword() -> re.Pattern[str]:
    names = [name[2:].replace("-", "_") for name in _unlisted_options()]
    names += ["kv_connector_extra_config", "ec_connector_extra_config"]
    return re.compile(rf"""\b(?P<name>{"|".join(names)})(?:=|['"]: ?)(?![,\s])""")
