"""Looking up what a problem's options refer to: columns, arrays and numbers."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model.tables import Table, as_numbers
from eivppl.model.tables.objects import reordered
from eivppl.model.tables.values import as_array, as_text
from eivppl.numerics.arrays import Array, Mask

LIMIT_SIDES = {"upper": -1, "<": -1, "<=": -1, "lower": 1, ">": 1, ">=": 1}
NO_LIMIT = ("", "none", "nan", "=", "measured")
_NUMBER_AS_TEXT = re.compile(r"[\d\s.,]*\d\s*%?")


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
            named = isinstance(columns, Collection) and all(isinstance(c, str) for c in columns)
            if not named or isinstance(columns, str) or len(set(columns)) < max(2, len(columns)):
                raise InputError(
                    f"the replicates of {name} must be the names of two or more different columns"
                )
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
            self.used[name] = self.table.numbers(name)
        return self.used[name]

    def measurements(self, name: str) -> Array:
        """Return a variable's values, of shape (replicates, rows)."""
        if name not in self.replicates:
            return self.column(name)[None]
        return np.array([self.column(column) for column in self.replicates[name]])

    def per_row(self, given: Any, what: str) -> Array:
        """Return a number (with no axes), an array with a value for each row, or a column."""
        if isinstance(given, str):
            if _NUMBER_AS_TEXT.fullmatch(given) and given not in self.table:
                raise InputError(
                    f"{what} is the text {given!r}, which is no column. Give a plain number such "
                    "as 0.05, or Relative(0.05) for 5%."
                )
            return self.column(given)
        if isinstance(given, bool | np.bool_):
            raise InputError(f"{what} must be a number, an array or a column, not {given}")
        values = as_numbers(given, what)
        if values.size == 1:
            if not np.isfinite(values).all():
                raise InputError(f"{what} must be a finite number, not {given!r}")
            return values.reshape(())
        values = self._by_row(given, values, what)
        self.refuse(np.isinf(values), f"{what} is infinite")
        return values

    def text(self, given: Any, what: str) -> Array:
        """Return a column or an array as text, empty where a value is missing."""
        if isinstance(given, str):
            self.used.setdefault(given, text := self.table.text(given))
            return text
        return as_text(self._by_row(given, as_array(given, what), what))

    def sides(self, given: Any, name: str) -> Array:
        """Return −1 where a variable is an upper limit, 1 where it is a lower one, otherwise 0."""
        words = np.char.lower(np.char.strip(self.text(given, f"the limit on {name}").astype(str)))
        sides = np.zeros(self.rows)
        for word, side in LIMIT_SIDES.items():
            sides[words == word] = side
        unknown = (sides == 0) & ~np.isin(words, NO_LIMIT)
        if unknown.any():
            # Of yes-or-no flags, show one that marks a limit.
            word = str(max(words[unknown]))
            self.refuse(
                words == word,
                f"the limit on {name} is {word!r}",
                f'Write "upper" or "<" where the measurement lay below the value in {name}, '
                '"lower" or ">" where it lay above, and leave other rows empty. A flag of true or '
                '1 does not say which: use np.where(flag, "upper", "").',
            )
        return sides

    def refuse(self, bad: Mask, fault: str, advice: str = "") -> None:
        """Raise an error that names the rows, if `bad` holds for any."""
        if bad.any():
            rows = np.flatnonzero(np.atleast_2d(bad).any(axis=0))
            where = f" in {self.table.row_labels(rows)}" if bad.ndim else ""
            raise InputError(f"{fault}{where}. {advice}".strip())

    def _by_row(self, given: Any, values: Array, what: str) -> Array:
        """Return `values`, read from `given`, once they are known to pair with the rows."""
        if reordered(given, self.table.index):
            raise InputError(
                f"{what} is a Series with the data's labels in another order. Make it a column of "
                "the data to pair them by label, or pass its .to_numpy() to pair them by position."
            )
        if values.shape not in ((self.rows,), (self.rows, 1)):
            raise InputError(
                f"{what} must have one value for each of the {self.rows} rows, "
                f"but has {' × '.join(map(str, values.shape)) or 1}"
            )
        return values.reshape(-1)
