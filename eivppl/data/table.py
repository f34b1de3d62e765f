"""Named columns of equal length, converted only when they are asked for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from eivppl.data.names import matching, suggestion, tidy
from eivppl.data.reading import BadCell, Reading
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.wording import listed

MAX_ROWS = 10_000_000


def check_rows(rows: int) -> None:
    """Refuse a table that is past the stated limit."""
    if rows > MAX_ROWS:
        raise InputError(
            f"The data have {rows:,} rows, and the limit is {MAX_ROWS:,}. Fit a random sample."
        )


class Column(Protocol):
    """What a table asks of a column."""

    def numbers(self) -> Reading: ...

    def text(self) -> Array: ...


class Table:
    """Columns by name. A fault in a column matters only if that column is used.

    A name finds the column spelt exactly so, or else the only one that differs from it in letter
    case, spaces or underscores.

    Attributes
    ----------
    names : tuple of str
    rows : int
    index : pandas Index or None
        The rows' labels, if the data came with any.
    workbook, sheet : Path, str or None
        The Excel file that the table was read from, and the sheet that was asked for.
    saved : bool
        Whether it is the table of a saved fit, whose values were accepted when it was fitted.
    """

    def __init__(
        self,
        columns: Iterable[tuple[object, Column]],
        rows: int,
        *,
        lines: Array | None = None,
        notes: Sequence[str] = (),
        index: Any = None,
    ) -> None:
        self._columns: dict[str, list[Column]] = {}
        for name, column in columns:
            self._columns.setdefault(tidy(name), []).append(column)
        if not self._columns or rows == 0:
            raise InputError("The data have no rows.")
        self.names = tuple(self._columns)
        self.rows = rows
        self.index = index
        self.workbook: Path | None = None
        self.sheet: str | None = None
        self.saved = False
        self._lines = lines
        self._notes = dict.fromkeys(notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a result should say about how the file, and the columns used so far, were read."""
        return tuple(self._notes)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(matching(name, self.names))

    def numbers(self, name: str) -> Array:
        """Return a column as a new float array, with NaN for missing values."""
        return self.reading(name).values

    def reading(self, name: str) -> Reading:
        """Return a column's numbers with their unit."""
        header, column = self._find(name)
        with self._cells_named(header):
            reading = column.numbers()
            if (infinite := np.isinf(reading.values)).any():
                index = int(infinite.argmax())
                raise BadCell(index, float(reading.values[index]), "which is not finite")
        if reading.remark:
            self._notes[f"Column {header!r} {reading.remark}."] = None
        return reading

    def text(self, name: str) -> Array:
        """Return a column as an array of str, without outer spaces, and empty where missing."""
        header, column = self._find(name)
        with self._cells_named(header):
            return column.text()

    def header(self, name: str) -> str:
        """Return the name of a column as the table spells it."""
        return self._find(name)[0]

    def row_labels(self, indices: Sequence[int] | Array) -> str:
        """Return words such as "row 3 (line 4)" for row indices, which count from zero."""
        indices = np.atleast_1d(indices)
        shown, plural = indices[:8], len(indices) > 1
        if self._lines is None:
            labels = (shown if self.index is None else self.index[shown]).tolist()
            place = f"{'indices' if plural else 'index'} {listed([*map(_label, labels)])}"
        else:
            place = f"{'lines' if plural else 'line'} {listed(self._lines[shown].tolist())}"
        rest = f" and {len(indices) - len(shown):,} more" if len(indices) > len(shown) else ""
        return f"{'rows' if plural else 'row'} {listed((shown + 1).tolist())} ({place}){rest}"

    @contextmanager
    def _cells_named(self, header: str) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            raise InputError(
                f"Column {header!r}, {self.row_labels([bad.index])}, holds {bad}. "
                "Correct it, or leave the cell empty if the value is missing."
            ) from None

    def _find(self, name: str) -> tuple[str, Column]:
        name = str(name)
        found = matching(name, self.names) or matching(name.strip("`"), self.names)
        if not found:
            raise no_such_column(name, self.names)
        if len(found) > 1:
            raise InputError(f"{name!r} could be any of the columns {listed(found)}. Spell it so.")
        header = found[0]
        if len(self._columns[header]) > 1:
            count = len(self._columns[header])
            raise InputError(f"{count} columns are named {header!r}. Give each its own name.")
        if header != tidy(name.strip("`")):
            self._notes[f"{name} is read from the column {header!r}."] = None
        return header, self._columns[header][0]


def _label(label: object) -> str:
    return repr(label) if isinstance(label, str) else str(label)


def no_such_column(name: str, names: Sequence[str]) -> InputError:
    """Return the error for a column that is not there."""
    return InputError(
        f"There is no column {name!r}.{suggestion(name, names)} The columns are: {listed(names)}."
    )
