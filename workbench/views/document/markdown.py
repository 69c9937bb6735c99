"""A document as Markdown, for a pull request."""

import re
from collections.abc import Iterable

from workbench.views.document import blocks as b

# Markdown, GitHub's mentions and references, and links that need no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>&~#@!|]|://|www\.|:\w+:|(?<!\w)_|_(?!\w)|^[-+=]|^\d+[.)] ", re.I)


def to_markdown(title: str, document: b.Document) -> str:
    return f"### {_literal(title)}\n\n{_blocks(document)}\n"


def _blocks(document: b.Document) -> str:
    return "\n\n".join(filter(None, map(_block, document)))


def _block(block: b.Block) -> str:
    match block:
        case b.Lead(text):
            return f"**{_literal(text)}**"
        case b.Heading(text):
            return f"#### {_literal(text)}"
        case b.Text(text):
            return _literal(text)
        case b.Warnings(items):
            return "\n\n".join(f"> {_literal(item)}" for item in items)
        case b.Bullets(items):
            return "\n".join(f"- {_literal(item)}" for item in items)
        case b.Table(rows) if rows:
            return _table([rows[0], *(row.values() for row in rows)])
        case b.Grid(rows, columns):
            cells = zip(["", *rows], *([each.head, *each.cells] for each in columns), strict=True)
            return _table([map(str, row) for row in cells])
        case b.Code(text, language):
            fence = _fence(text, least=3)
            return f"{fence}{language}\n{text.rstrip()}\n{fence}"
        case b.Quote(label, text, marked):
            return f"- {_literal(label)}: {_code(text + marked)}"
        case b.Section(title, blocks) if body := _blocks(blocks):
            return f"#### {_literal(title)}\n\n{body}"
        case b.Cards(cards):
            return _blocks(cards)
    return ""


def _table(rows: list[Iterable[str]]) -> str:
    head, *body = [[_literal(cell).replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _literal(text: str) -> str:
    """On one line. A backslash would not stop a mention or a link, but a code span does."""
    text = _one_line(text)
    return _code(text) if _MARKUP.search(text) else text.replace("$", "\\$")


def _code(text: str) -> str:
    return f"{_fence(text)} {_one_line(text)} {_fence(text)}"


def _fence(text: str, least: int = 1) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
