"""Looking up what a problem's options refer to: columns, arrays and numbers."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from eivppl.data import Table, as_numbers
from eivppl.data.codes import Codes, is_code, read_codes, stray_codes
from eivppl.data.objects import reordered
from eivppl.data.units import Unit, convert, has_unit, is_time
from eivppl.data.values import as_array, as_reading, as_text
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array, Mask

LIMIT_SIDES = {"upper": -1, "<": -1, "<=": -1, "lower": 1, ">": 1, ">=": 1}
NO_LIMIT = ("", "none", "nan", "=", "measured")
_NUMBER_AS_TEXT = re.compile(r"[\d\s.,]*\d\s*%?")
_FORMULA_AS_TEXT = re.compile(r"[*^+]|^sqrt\(")


class Sources:
    """A table, with each set of replicate columns standing in as one more column.

    Parameters
    ----------
    missing
        As for `Problem`.
    fitted : Sources, optional
        Those of a fit, if this table holds new points for it. They are put into its units.

    Attributes
    ----------
    used : dict
        Every column that has been read, so that the problem can be saved with its data.
    units : dict
        The unit that each of them has there, or None.
    """

    def __init__(
        self,
        table: Table,
        replicates: Mapping[str, Sequence[str]] | None,
        missing: Any = None,
        fitted: "Sources | None" = None,
    ) -> None:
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
        self.units: dict[str, Unit] = {}
        self._fitted = fitted
        self._notes: dict[str, None] = {}
        # A new point may lie anywhere, and has no effect on the others.
        self._screened = fitted is None and not table.saved
        by_column = missing if isinstance(missing, Mapping) else {}
        self._column_codes = {
            table.header(name): read_codes(codes)
            for name, codes in by_column.items()
            if self._screened or name in table
        }
        self._codes = None if missing is None or missing is by_column else read_codes(missing)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a result should say about how its data were read."""
        return (*self.table.notes, *self._notes)

    def __contains__(self, name: object) -> bool:
        return name in self.replicates or name in self.table

    def numbers(self, name: str) -> Array:
        """Return a column, or the first measurement of a replicated variable in each row."""
        values = self.measurements(name)
        return np.asarray(values[np.isfinite(values).argmax(axis=0), np.arange(self.rows)])

    def column(self, name: str) -> Array:
        if name not in self.units:
            reading = self.table.reading(name)
            values, unit = reading.values, reading.unit
            if not is_time(unit):
                values = self._decoded(values, f"Column {name!r}", self.table.header(name))
            self.used[name], self.units[name] = values, unit
        return self.used[name]

    def unit(self, name: str) -> Unit:
        """Return a variable's unit: that of the fit, or else of its first column."""
        if self._fitted is not None and name in self._fitted:
            return self._fitted.unit(name)
        first = next(iter(self.replicates.get(name, [name])))
        if first not in self.units:
            self.column(first)
        return self.units[first]

    def measurements(self, name: str) -> Array:
        """Return a variable's values in its unit, of shape (replicates, rows)."""
        columns, unit = self.replicates.get(name, [name]), self.unit(name)
        values = [self._column_in(column, unit, f"Column {column!r}") for column in columns]
        return np.array(values) if len(values) > 1 else values[0][None]

    def as_difference(self, given: Any, unit: Unit, what: str) -> Any:
        """Return an sd, or the like, such that `per_row` reads it as numbers in `unit`."""
        if isinstance(given, str):
            if given not in self.table:
                return given
            shared = given in self.units and str(self.units[given]) != str(unit)
            if not shared or self.units[given] is None:
                self._column_in(given, unit, what, difference=True)
                return given
            # The column is in use in another unit, and must stay so.
            return convert(self.used[given], self.units[given], unit, what, difference=True)
        if not has_unit(given) and unit is None:
            return given
        reading = as_reading(given, what)
        if reading.unit is None:
            return given
        values = reading.values
        if values.size > 1:
            values = self._decoded(self._by_row(given, values, what), what)
        values = convert(values, reading.unit, unit, what, difference=True)
        return values if values.ndim else float(values)

    def per_row(self, given: Any, what: str) -> Array:
        """Return a number (with no axes), an array with a value for each row, or a column."""
        if isinstance(given, str):
            if _NUMBER_AS_TEXT.fullmatch(given) and given not in self.table:
                raise InputError(
                    f"{what} is the text {given!r}, which is no column. Give a plain number such "
                    "as 0.05, or Relative(0.05) for 5%."
                )
            if given not in self.table and _FORMULA_AS_TEXT.search(given):
                raise InputError(
                    f"{what} is the text {given!r}, which is no column. For an sd that is a "
                    f'formula, write Sd("{given}").'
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
        return self._decoded(values, what)

    def text(self, given: Any, what: str) -> Array:
        """Return a column or an array as text, empty where a value is missing."""
        if isinstance(given, str):
            text = self.table.text(given)
            codes = self._codes_of(self.table.header(given)) or ()
            text[np.isin(text, [form.format(c) for c in codes for form in ("{}", "{:.15g}")])] = ""
            self.used.setdefault(given, text)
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

    def _column_in(self, name: str, unit: Unit, what: str, difference: bool = False) -> Array:
        """Return a column in `unit`, and keep it so."""
        values, own = self.column(name), self.units[name]
        if own is not None:
            self.used[name] = convert(values, own, unit, what, difference)
            if self.used[name] is not values:
                self.units[name] = unit
                target = str(unit) or "a pure number"
                self._notes[f"Column {name!r} is converted from {own} to {target}."] = None
        return self.used[name]

    def _codes_of(self, header: str | None) -> Codes | None:
        return self._column_codes.get(header or "", self._codes)

    def _decoded(self, values: Array, what: str, header: str | None = None) -> Array:
        """Return the values with NaN for the stated codes, once no other code is among them."""
        codes = self._codes_of(header)
        if codes:
            values = np.where(is_code(values, codes), np.nan, values)
        if self._screened and codes != () and header not in self._column_codes:
            if not (stray := stray_codes(values)).any():
                return values
            found = ", ".join(str(c).removesuffix(".0") for c in np.unique(values[stray]).tolist())
            self.refuse(
                stray,
                f"{what} holds {found}, far from its other values,",
                f"If that is a code for a missing value, say so with missing=[{found}] (or "
                "--missing). If it is a measurement, give missing=[] (or --missing none).",
            )
        return values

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
