"""A report as plain values (sections of text, tables and images), and its HTML."""

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from eivppl.files import atomic_path

type Tone = Literal["", "good", "warn", "bad", "quiet"]

MISSING = "–"


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str
    tone: Tone = ""


@dataclass(frozen=True)
class Bullets:
    """A list of sentences. With `lead` it is boxed, as the findings that open a page."""

    items: Sequence[str]
    lead: bool = False


@dataclass(frozen=True)
class Code:
    """Text to be copied: a command or a spec."""

    text: str


@dataclass(frozen=True)
class Cell:
    """A table cell that is coloured, is a link, or is prose running over `span` columns."""

    text: str
    tone: Tone = ""
    span: int = 1
    link: str = ""


@dataclass(frozen=True)
class Table:
    """Rows under a header. Columns in `prose` are set left and wrap; the rest are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    prose: tuple[int, ...] = (0,)

    def text(self) -> str:
        """Return the table in aligned columns, for a terminal."""
        rows = [
            [Cell(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (self.header, *self.rows)
        ]
        full = [row for row in rows if len(row) == len(self.header)]
        widths = [max(len(cell.text) for cell in column) for column in zip(*full, strict=True)]
        widths[0] = max(len(row[0].text) for row in rows)
        return "\n".join(
            "  ".join(
                cell.text.ljust(width)
                if i in self.prose or cell.span > 1
                else cell.text.rjust(width)
                for i, (cell, width) in enumerate(zip(row, widths, strict=False))
            ).rstrip()
            for row in rows
        )


@dataclass(frozen=True)
class Image:
    """A drawn figure, from `eivppl.report.figures.embed`. Sizes are in CSS pixels."""

    source: str
    width: int
    height: int
    description: str


@dataclass(frozen=True)
class Gallery:
    """Images under one caption: side by side on a wide screen, stacked on a narrow one."""

    images: Sequence[Image]
    caption: str = ""


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded until the reader opens them."""

    summary: str
    blocks: Sequence["Block"]


type Block = Heading | Paragraph | Bullets | Code | Table | Gallery | Details


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A section without blocks is left off the page."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """A whole report. Every string in it is shown as text, never as markup."""

    title: str
    subtitle: str
    sections: Sequence[Section]

    def html(self) -> str:
        """Return the page as one self-contained HTML document."""
        environment = Environment(
            loader=PackageLoader("eivppl.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["kind"] = lambda block: type(block).__name__
        return environment.get_template("page.html").render(page=self)

    def write(self, path: str | PathLike[str]) -> None:
        """Write the page to `path`, which is replaced whole or not at all."""
        html = self.html()
        with atomic_path(path) as temporary:
            temporary.write_text(html, encoding="utf-8")


def number(value: float | None, digits: int = 3) -> str:
    """Format to `digits` significant digits, with a true minus sign, and a dash for no value."""
    if value is None or math.isnan(value):
        return MISSING
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:,.0f}".replace("-", "−")
    return f"{value:#.{digits}g}".rstrip(".").replace("-", "−") if value else "0"


def number_beside(value: float, error: float) -> str:
    """Format `value` down to the second significant digit of `error`."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return number(value, 5)
    last = math.floor(math.log10(error)) - 1
    if -7 <= last <= 5:
        return f"{round(value, -last):z,.{max(-last, 0)}f}".replace("-", "−")
    first = math.floor(math.log10(abs(value))) if value else last
    return f"{value:.{min(max(first - last, 0), 15)}e}".replace("-", "−")


def plus_minus(value: float, error: float) -> str:
    """Format an estimate and its standard error to the digits that the error supports."""
    if not math.isfinite(error):
        return number(value, 5)
    return f"{number_beside(value, error)} ± {number_beside(error, error)}"


def versions() -> str:
    """Name the versions of Python and of the packages on which results depend."""
    packages = ("eivppl", "numpy", "scipy", "pymc", "nutpie", "arviz")
    listed = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{listed}, Python {platform.python_version()}"
