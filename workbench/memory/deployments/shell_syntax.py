"""A script's syntax tree, from tree-sitter, after mending what pasting does to a command."""

import functools
import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from workbench.core.errors import InputError
from workbench.memory.deployments.placed import Text

# The parser's time to recover from an error grows with the square of a pipeline's length.
MAX_PIPES = 2000
_PASTED = {
    r"(?<!\S)[–—]-?(?=[a-z])": "--",
    "−": "-",
    r"(?m)^[ \t]{0,80}(?:[$%] |> (?= {0,80}-)|!(?=\w))|`#[^`\n]{0,500}`|\\ +(?=-)|\\\s*\Z": " ",
    # Lines continue after \ in a shell, ^ in cmd and ` in PowerShell.
    r"(?:\\[ \t]|(?<=\s)[\^`])[ \t]*(?:#.*)?\n": " \\\n",
}
_QUOTED = {r"“[^“”\n]{0,2000}”": '"', r"‘[^‘’\n]{0,2000}’": "'"}
_TO_FILL_IN = r"\$?\{\{[^{}\n]{1,200}\}\}|(?<![^\s=])<[A-Za-z][\w-]{0,40}>"
# An error inside one of these only makes its value unknown.
_CONTAINED = ("expansion", "arithmetic_expansion", "test_command")


def parsed(script: Text) -> tuple[Text, Node]:
    """The mended script, and its tree. A node's bytes count that script's characters."""
    script = _mended(script)
    if script.value.count("|") > MAX_PIPES:
        raise InputError(f"it has more than the limit of {MAX_PIPES:,} pipes")
    one_byte_each = re.sub(r"[^\x01-\x7f]", "_", script.value).encode()
    root = Parser(_bash()).parse(one_byte_each + b"\n").root_node
    if (error := _first_error(root)) is not None:
        start = min(error.start_byte, len(script) - 1)
        line_start = script.value.replace("\\\n", "  ").rfind("\n", 0, start) + 1
        if re.search(r"vllm\S{0,40}\s+serve|api_server|/vllm", script.value[line_start:]):
            raise InputError(_explained(script, error, start))
    return script, root


@functools.cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _mended(script: Text) -> Text:
    for pattern, quote in _QUOTED.items():
        plain = re.sub(pattern, lambda found, q=quote: q + found[0][1:-1] + q, script.value)  # type: ignore[misc]
        script = Text(plain, script.places)
    for pattern, by in _PASTED.items():
        script = script.replaced(pattern, by)

    def to_fill_in(found: re.Match[str]) -> Text:
        blank = script[found.start() : found.end()]
        return Text.unknown(f"the placeholder on {blank.where}").standing_at(blank)

    return script.replaced(_TO_FILL_IN, to_fill_in)


def _first_error(node: Node) -> Node | None:
    if node.is_error or node.is_missing:
        return node
    faulty = (each for each in node.children if each.has_error and each.type not in _CONTAINED)
    return next((found for each in faulty if (found := _first_error(each))), None)


def _explained(script: Text, error: Node, start: int) -> str:
    if error.is_missing and error.type not in ("'", '"'):
        return f"the shell expects “{error.type}” after {script[start - 1 :].where or 'its end'}"
    for part in (error, *error.children):
        is_loose = part.is_error or not part.is_named
        if is_loose and script.value[part.start_byte : part.start_byte + 1] in ("'", '"'):
            return f"a quotation mark on {script[part.start_byte :].where} is never closed"
    return f"a shell could not read on from {script[start:].where}. Check its quotation marks"
