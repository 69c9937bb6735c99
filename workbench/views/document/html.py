"""A document as HTML: a fragment for a notebook, or one file that needs nothing from outside."""

from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template

from workbench.views.document import blocks as b

# Colours are translucent or inherited, so that one style suits light and dark.
_GRID_STYLE = """<style>
.kv-answer { overflow-x: auto }
.kv-answer table { width: 100%; min-width: 46rem; table-layout: fixed; border-collapse: collapse }
.kv-answer th, .kv-answer td { padding: .25rem .6rem; text-align: left; vertical-align: top;
  line-height: 1.3; border-bottom: 1px solid rgba(138, 143, 152, .3) }
.kv-answer small { display: block; font-size: .8rem; font-weight: 400; opacity: .75 }
.kv-answer .chosen { background: rgba(33, 195, 84, .13) }
.kv-answer td.out { opacity: .7 }
</style>"""


def to_html(document: b.Document) -> str:
    return "\n".join(filter(None, map(_block, document)))


def to_html_file(title: str, document: b.Document) -> str:
    plotly = ""
    if any(isinstance(each, b.Charts) and each.charts for each in document):
        from plotly.offline import get_plotlyjs

        plotly = get_plotlyjs()
    page = Template(Path(__file__).with_name("file.html").read_text(encoding="utf-8"))
    return page.substitute(title=escape(title), body=to_html(document), plotly=plotly)


def _block(block: b.Block) -> str:
    match block:
        case b.Lead(text):
            return f'<p class="decision"><b>{escape(text)}</b></p>'
        case b.Heading(text):
            return f"<h2>{escape(text)}</h2>"
        case b.Text(text, tone) if text:
            return f'<p class="{tone}">{escape(text)}</p>'
        case b.Warnings(items) if items:
            return f'<div class="warning">{_tagged("p", items)}</div>'
        case b.Bullets(items) if items:
            return f"<ul>{_tagged('li', items)}</ul>"
        case b.Table(rows) if rows:
            lines = [_tagged("th", rows[0]), *(_tagged("td", row.values()) for row in rows)]
            return f'<div class="wide"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'
        case b.Grid():
            return _grid(block)
        case b.Code(text):
            return f"<pre>{escape(text)}</pre>"
        case b.Quote(label, text, marked):
            written = f"{escape(text)}<mark>{escape(marked)}</mark>"
            return f'<p class="written"><b>{escape(label)}:</b> {written}</p>'
        case b.Charts(charts) if charts:
            return _charts(block)
        case b.Markup(title, html):
            return f"<h2>{escape(title)}</h2>{html}"
        case b.Section(title, blocks) if body := to_html(blocks):
            return f"<section><h3>{escape(title)}</h3>{body}</section>"
        case b.Cards(cards):
            return f'<div class="cards">{to_html(cards)}</div>'
    return ""


def _grid(grid: b.Grid) -> str:
    def shown(cell: b.Cell) -> str:
        return f"{escape(cell.figure)}<small>{escape(cell.small_print)}</small>"

    lines = ['<tr><td style="width: 15%"></td>']
    for each in grid.columns:
        rule = f"border-bottom: 3px solid {each.colour}"
        lines.append(
            f'<th scope="col" class="{each.standing}" style="{rule}">{shown(each.head)}</th>'
        )
    for index, row in enumerate(grid.rows):
        lines.append(f'</tr><tr><th scope="row">{shown(row)}</th>')
        lines += [f'<td class="{e.standing}">{shown(e.cells[index])}</td>' for e in grid.columns]
    return f'{_GRID_STYLE}<div class="kv-answer"><table>{"".join(lines)}</tr></table></div>'


def _charts(block: b.Charts) -> str:
    import plotly.graph_objects as go

    figures = []
    for title, chart in block.charts:
        # Inside the app, Streamlit's own template would leave its colour placeholders.
        data = go.Figure(chart).update_layout(template="plotly_white").to_json()
        figures.append(
            f'<figure><figcaption>{escape(title)}</figcaption><div data-chart="{escape(data)}">'
            "</div></figure>"
        )
    return f'<div class="charts">{"".join(figures)}</div>'


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
