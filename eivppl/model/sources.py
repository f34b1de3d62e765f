"""Looking up what a problem's options refer to: columns, arrays and numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model.tables import Table, as_numbers
from eivppl.numerics.arrays import Array, Mask

LIMIT_SIDES = {"upper": -1, "<": -1, "<=": -1, "lower": 1, ">": 1, ">=": 1}
NO_LIMIT = ("", "none", "nan", "=", "measured")


class Sources:
    """A table, with each set of replicate columns standing in as one more column.

    Attributes
    ----------
    used : dict
        Every column that has been read, so that the problem can be saved with its data.
    """

    def __init__(self, table: Table, replicates: Mapping[str, Sequence[str]] | None) -> None:
        if replicates is not None and not isinstance(replicates, Mapping):
            raise InputError('replicates must name their variable, as in {"x": ["x1", "x2"]}')
        self.table = table
        self.replicates = dict(replicates or {})
        for name, columns in self.replicates.items():
            if isinstance(columns, str) or len(set(columns)) < max(2, len(columns)):
                raise InputError(f"the replicates of {name} must be two or more different columns")
        self.names = (*table.names, *(name for name in self.replicates if name not in table.names))
        self.rows = table.rows
        self.used: dict[str, Array] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.replicates or name in self.table

    def numbers(self, name: str) -> Array:
        """Return a column, or the first measurement of a replicated variable in each row."""
        values = self.measurements(name)
        return np.asarray(values[np.isfinite(values).argmax(axis=0), np.arange(self.rows)])

    def column(self, name: str) -> Array:
        if name not in self.used or self.used[name].dtype.kind != "f":
            values = self.table.numbers(name)
            self.refuse(np.isinf(values), f"column {name!r} is infinite")
            self.used[name] = values
        return self.used[name]

    def measurements(self, name: str) -> Array:
        """Return a variable's values, of shape (replicates, rows)."""
        if name not in self.replicates:
            return self.column(name)[None]
        return np.array([self.column(column) for column in self.replicates[name]])

    def per_row(self, given: Any, what: str) -> Array:
        """Return a number (with no axes), an array with a value for each row, or a column."""
        if isinstance(given, str):
            return self.column(given)
        values = as_numbers(given, what)
        if values.size == 1:
            if not np.isfinite(values).all():
                raise InputError(f"{what} must be a finite number, not {given!r}")
            return values.reshape(())
        self._check_length(values, what)
        self.refuse(np.isinf(values), f"{what} is infinite")
        return values

    def text(self, given: Any, what: str) -> Array:
        """Return a column or an array as text, empty where a value is missing."""
        if isinstance(given, str):
            self.used.setdefault(given, text := self.table.text(given))
            return text
        values = np.asarray(given, dtype=object)
        self._check_length(values, what)
        return np.array(["" if value is None or value != value else str(value) for value in values])

    def sides(self, given: Any, name: str) -> Array:
        """Return −1 where a variable is an upper limit, 1 where it is a lower one, otherwise 0."""
        words = np.char.lower(np.char.strip(self.text(given, f"the limit on {name}").astype(str)))
        sides = np.zeros(self.rows)
        for word, side in LIMIT_SIDES.items():
            sides[words == word] = side
        unknown = (sides == 0) & ~np.isin(words, NO_LIMIT)
        if unknown.any():
            self.refuse(
                unknown,
                f"the limit on {name} is {str(words[unknown][0])!r}",
                f'Write "upper" or "<" where the measurement lay below the value in {name}, '
                '"lower" or ">" where it lay above, and leave other rows empty.',
            )
        return sides

    def refuse(self, bad: Mask, fault: str, advice: str = "") -> None:
        """Raise an error that names the rows, if `bad` holds for any."""
        if bad.any():
            rows = np.flatnonzero(np.atleast_2d(bad).any(axis=0))
            where = f" in {self.table.row_labels(rows)}" if bad.ndim else ""
            raise InputError(f"{fault}{where}. {advice}".strip())

    def _check_length(self, values: Array, what: str) -> None:
        if values.shape != (self.rows,):
            raise InputError(
                f"{what} must have one value for each of the {self.rows} rows, "
                f"but has {' × '.join(map(str, values.shape)) or 1}"
            )
