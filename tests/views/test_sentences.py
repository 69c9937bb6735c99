"""Every note that the source can make has its words, with the same values."""

import ast
import inspect
import re
import string

from tests.support import ROOT
from workbench.core import notes
from workbench.views import sentences
from workbench.views.sentences import SENTENCES
from workbench.views.sentences.words import fill


def notes_in_the_source():
    """The key and the keywords of each `notes.stop`, `notes.warning` and `notes.info`."""
    for path in (ROOT / "workbench").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if called in ("notes.stop", "notes.warning", "notes.info"):
                first = node.args[0]
                for key in [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]:
                    assert isinstance(key, ast.Constant), f"{path}: write the key out"
                    yield key.value, [keyword.arg for keyword in node.keywords]


def test_each_note_has_a_sentence_that_takes_its_values():
    for key, given in notes_in_the_source():
        sentence = SENTENCES[key]
        assert None not in given, f"{key}: write the values out"
        if isinstance(sentence, str):
            fields = (field for _, field, _, _ in string.Formatter().parse(sentence) if field)
            assert {re.split(r"[.\[]", field)[0] for field in fields} <= set(given), key
        else:
            inspect.signature(sentence).bind(**dict.fromkeys(given))


def test_each_sentence_is_used_and_has_one_home():
    assert {key for key, _ in notes_in_the_source()} == set(SENTENCES)
    modules = [m for _, m in inspect.getmembers(sentences, inspect.ismodule)]
    assert sum(len(getattr(module, "SENTENCES", ())) for module in modules) == len(SENTENCES)


def test_notes_compare_by_their_values():
    assert notes.stop("a.b", n=1) == notes.stop("a.b", n=1) != notes.stop("a.b", n=2)
    assert (notes.stop("a.b").code, notes.stop("a.b").stops, notes.info("a").stops) == ("a", 1, 0)


def test_a_value_is_never_read_as_a_template():
    text = fill("{name}: {names:and}, {n:count prompt}", name="{n}", names=("a", "b", "c"), n=1000)
    assert text == "{n}: a, b and c, 1,000 prompts"
