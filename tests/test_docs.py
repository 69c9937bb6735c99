"""The manual's commands, links and names are real."""

import re
import shlex

import pytest

import workbench
from tests.support import ROOT
from workbench.cli import build_parser

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_doc = pytest.mark.parametrize("doc", DOCS, ids=lambda path: path.name)


def anchors(doc):
    headings = re.findall(r"(?m)^#+ (.*)", doc.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_parses():
    text = "\n".join(doc.read_text() for doc in DOCS).replace("\\\n", " ")
    commands = re.findall(r"(?m)^uv run (?:--extra \w+ )*kv-workbench (.*)", text)
    assert len(commands) > 20
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


@each_doc
def test_links_lead_somewhere(doc):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", doc.read_text()):
        target = doc.parent / path if path else doc
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_public_api_is_documented():
    manual = (ROOT / "docs" / "cli-and-api.md").read_text()
    for name in workbench.__all__:
        assert callable(getattr(workbench, name))
        assert re.search(rf"[`.]{name}`", manual), name


@pytest.mark.slow
def test_the_python_example_runs():
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/cli-and-api.md").read_text())
    exec(example, {})
    assert len(workbench.list_experiments()) == 1
