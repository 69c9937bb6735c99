"""Tables and lists for a notebook. Every cell and item stays text."""

from collections.abc import Iterable
from html import escape


def html_table(rows: list[dict[str, str]]) -> str:
    lines = [_tagged("th", rows[0]), *(_tagged("td", row.values()) for row in rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def html_list(items: Iterable[str]) -> str:
    return f"<ul>{_tagged('li', items)}</ul>"


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
