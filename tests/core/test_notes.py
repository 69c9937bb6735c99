"""Every note that the source can make has its words, with the same values."""

import ast
import importlib
import inspect
import re
import string

from tests.support import ROOT
from workbench.core import notes
from workbench.core.words import fill


def notes_in_the_source():
    """The module, the template and the keywords of each call that makes a note."""
    for path in (ROOT / "workbench").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if called in ("notes.stop", "notes.warning", "notes.info"):
                yield module, node.args, [keyword.arg for keyword in node.keywords]


def templates(module, key, template):
    if isinstance(template, ast.Constant):
        return [template.value]
    if isinstance(template, ast.Name):
        # A local variable is not found, and is left to the tests of its own module.
        found = getattr(importlib.import_module(module), template.id, None)
        return [found] if found else []
    return []


def test_each_note_has_a_sentence_that_takes_its_values():
    checked = 0
    for module, arguments, given in notes_in_the_source():
        for template in templates(module, *arguments):
            assert None not in given, f"{module}: write the values out"
            if isinstance(template, str):
                fields = (field for _, field, _, _ in string.Formatter().parse(template) if field)
                assert {re.split(r"[.\[]", field)[0] for field in fields} <= set(given), template
            else:
                inspect.signature(template).bind(**dict.fromkeys(given))
            checked += 1
    assert checked > 100


def test_notes_compare_by_their_values():
    assert (
        notes.stop("a.b", "{n}", n=1)
        == notes.stop("a.b", "{n}", n=1)
        != notes.stop("a.b", "{n}", n=2)
    )
    assert (notes.stop("a.b", "").code, notes.stop("a", "").stops, notes.info("a", "").stops) == (
        "a",
        1,
        0,
    )


def test_a_value_is_never_read_as_a_template():
    text = fill("{name}: {names:and}, {n:count prompt}", name="{n}", names=("a", "b", "c"), n=1000)
    assert text == "{n}: a, b and c, 1,000 prompts"
