"""What a document is made of. Every string is plain text, and each renderer escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True)
class Lead:
    """The answer, in a sentence."""

    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "soft"] = "plain"


@dataclass(frozen=True)
class Warnings:
    items: Sequence[str]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    rows: Sequence[dict[str, str]]


class Cell(NamedTuple):
    figure: str
    detail: str = ""
    origin: str = ""

    @property
    def small_print(self) -> str:
        return " · ".join(filter(None, [self.detail, self.origin]))

    def __str__(self) -> str:
        return self.figure + (f" ({self.small_print})" if self.small_print else "")


class Column(NamedTuple):
    head: Cell
    cells: Sequence[Cell]
    colour: str
    standing: Literal["chosen", "out", ""] = ""


@dataclass(frozen=True)
class Grid:
    """Choices side by side. Each column has a cell for each of `rows`."""

    rows: Sequence[Cell]
    columns: Sequence[Column]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "bash"


@dataclass(frozen=True)
class Quote:
    """What someone wrote. `marked` follows `text`, and stands out."""

    label: str
    text: str
    marked: str = ""


@dataclass(frozen=True)
class Charts:
    """Each with its title. Plain text and Markdown leave them out."""

    charts: Sequence[tuple[str, "go.Figure"]]


@dataclass(frozen=True)
class Markup:
    """A section of our own HTML, such as the token view. Only an HTML file shows it."""

    title: str
    html: str


@dataclass(frozen=True)
class Section:
    """One with nothing in it is left out."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Cards:
    """Sections that stand side by side where there is room."""

    cards: Sequence[Section]


Block = (
    Lead
    | Heading
    | Text
    | Warnings
    | Bullets
    | Table
    | Grid
    | Code
    | Quote
    | Charts
    | Markup
    | Section
    | Cards
)
Document = Sequence[Block]
