"""A deployment file's lines with a placeholder for all that is not on the allow-list.

It goes by words and not by the file's format, so that what it misreads is hidden, never shown.
"""

import functools
import re
from collections.abc import Collection

from workbench.core import allow_list, unplanned
from workbench.core.allow_list import HIDDEN
from workbench.core.flags import FLAGS

_PIECE = re.compile(
    r"""(?P<comment>(?<!\S)\#(?!!/bin/(ba)?sh\n).*)
    | \$\$?[{(]?(?P<variable>[A-Za-z_]\w*)(?P<default>:?-)?
    | (?P<option>--?[A-Za-z][\w.-]*)(?=[\s"'=,;\]\\]|$)
    | (?P<name>[A-Za-z_][\w./-]{0,99})(?=[ \t]*\+?=|\(|:(\s|$)|\\?["']:)
    | (?P<sign>\[hidden\]|2>&1|\$*\[?@\]?(?=["}])|\+?=|:|[-+*/.^]{1,3}(?=\s|$)|\*\*?(?=[a-z]))
    | (?P<value>[^\s"'`,;|&<>()\[\]{}\\]+)""",
    re.VERBOSE,
)
_SMALL_FIGURE = re.compile(r"[a-z]{0,2}(\d{1,3}([.,]\d{1,3})?|\d{1,3}000)[a-z%]{0,3}")
_SLURM = re.compile(r"#SBATCH +--(gres[= ]gpu:([a-z]\d{1,4}s?:)?|gpus[= ])\d{1,3} *")
_RUN = re.compile(rf"""{re.escape(HIDDEN)}(?:[^\w\n"':\[]*{re.escape(HIDDEN)})+""")


def shown_lines(text: str, known: Collection[str | None]) -> list[str]:
    """Line for line. `known` are values that were read as settings, wherever they stand."""
    owner = ""  # the flag, key or variable whose value comes next
    # A word that is both assigned and referred to is a variable, as is a `${NAME}`.
    variables = {*re.findall(r"\$\{?(\w+)", text)} & {*re.findall(r"\b(\w+)\+?=", text)}
    variables |= {*re.findall(r"\$\{([A-Z][A-Z\d_]{0,40})[:}]", text)}

    def is_name(name: str) -> bool:
        return name in variables or _is_name(name)

    def shown(piece: re.Match[str]) -> str:
        nonlocal owner
        if comment := piece["comment"]:
            return comment if _is_plain(comment) or _SLURM.fullmatch(comment) else f"# {HIDDEN}"
        if variable := piece["variable"]:
            owner = owner if piece["default"] else ""
            return piece[0] if is_name(variable) else piece[0].replace(variable, HIDDEN)
        if name := piece["option"] or piece["name"]:
            owner = name.rpartition(".")[2] if piece["option"] else name
            owner = "" if piece.string.startswith("(", piece.end()) else owner
            return name if is_name(name) else HIDDEN
        if not (value := piece["value"]):
            return piece[0]
        listed = allow_list.is_shown(owner, value) or (
            (owner == "name" or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value)) and _is_name(value)
        )
        if value in FLAGS:  # as the key in `settings["max_model_len"] = 8192`
            owner = value
            return value
        if not listed or allow_list.kind_of(owner) not in ("number", "mapping"):
            owner = ""
        return value if listed or value in known or value in _commands() else HIDDEN

    return _RUN.sub(HIDDEN, _PIECE.sub(shown, allow_list.without_credentials(text))).split("\n")


def _commands() -> frozenset[str]:
    return allow_list.words("commands")


@functools.cache
def _prose() -> frozenset[str]:
    names = allow_list.listed_names() | unplanned.vllm_options()
    return allow_list.words("prose").union(*map(allow_list.parts_of, names))


def _is_name(name: str) -> bool:
    lists = _prose(), allow_list.words("names"), _commands()
    is_short_option = re.fullmatch(r"-[A-Za-z]{1,3}\d?", name)
    parts = allow_list.parts_of(name)
    return bool(is_short_option) or all(any(part in each for each in lists) for part in parts)


def _is_plain(comment: str) -> bool:
    """A comment is shown whole or not at all."""
    words = (word.strip("#-.,:;!?()").lower() for word in comment.split())
    return all(
        not word
        or word in _prose()
        or allow_list.kind_of(word)
        or _SMALL_FIGURE.fullmatch(word)
        or (word.isdecimal() and len(word) < 8 and int(word) % 1024 == 0)
        for word in words
    )
